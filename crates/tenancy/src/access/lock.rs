//! The one lock under which teams, projects and keys change.

use forkyard_common::{ClusterLocks, ExclusiveLock};
use forkyard_store::Store;

#[derive(Debug)]
pub struct AccessLock(ClusterLocks<()>);

impl AccessLock {
    pub fn new(store: &Store) -> Self {
        Self(ClusterLocks::new("access", store))
    }

    /// Held to read and then change a team, a project or a key.
    pub async fn take(&self) -> ExclusiveLock {
        self.0.exclusive(()).await
    }
}

//! Who may change a drive, and who may have it next.

use std::collections::BTreeSet;

use forkyard_common::{ClusterLocks, ExclusiveLock, SharedLock};
use forkyard_model::ProjectId;
use forkyard_store::Store;

type DriveName = (ProjectId, String);

/// Both are by a drive's name. Whoever takes both takes the reservation first.
#[derive(Debug)]
pub struct DriveLocks {
    reservations: ClusterLocks<DriveName>,
    changes: ClusterLocks<DriveName>,
}

/// While this lasts, nobody else can delete these drives or become their writer.
#[derive(Debug)]
pub struct ReservedDrives {
    _locks: Vec<ExclusiveLock>,
}

impl DriveLocks {
    pub fn new(store: &Store) -> Self {
        Self {
            reservations: ClusterLocks::new("drive reservation", store),
            changes: ClusterLocks::new("drive", store),
        }
    }

    pub async fn change(&self, project: &ProjectId, name: &str) -> ExclusiveLock {
        self.changes.exclusive((project.clone(), name.to_owned())).await
    }

    pub async fn change_both(&self, project: &ProjectId, names: [&str; 2]) -> Vec<ExclusiveLock> {
        self.changes.exclusive_all(keys(project, names)).await
    }

    pub async fn reserve(&self, project: &ProjectId, names: Vec<&str>) -> ReservedDrives {
        ReservedDrives { _locks: self.reservations.exclusive_all(keys(project, names)).await }
    }

    /// Waits until the drive is not reserved, and keeps it so.
    pub async fn unreserved(&self, project: &ProjectId, name: &str) -> SharedLock {
        self.reservations.shared((project.clone(), name.to_owned())).await
    }
}

fn keys<'a>(project: &ProjectId, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<DriveName> {
    names.into_iter().map(|name| (project.clone(), name.to_owned())).collect()
}

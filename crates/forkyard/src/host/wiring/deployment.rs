//! What a running process does in one way as a single server, and in another as a node.

use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use forkyard_common::Result;

use super::foundation::{Backends, Foundation};
use super::services::AllServices;

#[async_trait]
pub trait Deployment: Debug + Send + Sync {
    /// For a server that is about to take requests.
    async fn open_for_work(&self) -> Result<()>;

    /// Removes what has outlived its use, now and from time to time.
    async fn keep_tidy(&self) -> Infallible;

    /// Stops every sandbox, and says how many that was. A node first gives busy ones up to `grace` to finish.
    async fn drain(&self, grace: Duration) -> Result<usize>;

    /// Returns once no request is being passed on to another node.
    async fn relays_end(&self);

    /// Gives up its place among the nodes. No session may be running.
    async fn leave(&self) -> Result<()>;
}

/// Everything that a process has once it has started.
#[derive(Debug)]
pub struct Assembly {
    pub base: Foundation,
    pub backends: Backends,
    pub services: AllServices,
    pub deployment: Box<dyn Deployment>,
}

//! Where sandboxes start, and how the other nodes are reached.

use std::fmt::Debug;
use std::net::SocketAddr;

use async_trait::async_trait;
use forkyard_common::{Guard, Result};
use forkyard_model::{Node, NodeId, SnapshotId};
use forkyard_store::{NodeRecord, ProjectRecord};
use tokio_util::sync::CancellationToken;

#[async_trait]
pub trait Placement: Debug + Send + Sync {
    /// Sends the request on, unless this host is the one to start its sandboxes from `snapshot`.
    async fn place(&self, project: &ProjectRecord, snapshot: Option<&SnapshotId>) -> Result<()>;

    /// For a caller that cannot pass a refusal on: sends the request to where the sandbox runs, if it does.
    async fn go_to_sandbox(&self, project: &ProjectRecord, name: &str) -> Result<()>;

    /// Holds off the end of a drain until the guard is dropped, or refuses if that has come.
    async fn admit_boot(&self) -> Result<Guard>;
}

#[async_trait]
pub trait Membership: Debug + Send + Sync {
    async fn nodes(&self) -> Result<Vec<Node>>;

    /// This node's record, with its load as of now.
    fn own_node(&self) -> Option<NodeRecord>;

    /// Whether a load balancer should send requests here.
    fn is_ready(&self) -> bool;

    /// Absent if the node is no member.
    async fn peer(&self, node: &NodeId) -> Option<Peer>;

    /// For a node that could not be reached: no sandbox is placed there for a while.
    fn avoid(&self, node: &NodeId);

    /// Held while a request or its answer is being passed on.
    fn begin_relay(&self) -> Guard;
}

/// The way to another node.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Cancelled once it has left or been expelled.
    pub gone: CancellationToken,
}

/// Starts every sandbox itself, and knows of no other node.
#[derive(Debug)]
pub struct SingleServer;

#[async_trait]
impl Placement for SingleServer {
    async fn place(&self, _: &ProjectRecord, _: Option<&SnapshotId>) -> Result<()> {
        Ok(())
    }

    async fn go_to_sandbox(&self, _: &ProjectRecord, _: &str) -> Result<()> {
        Ok(())
    }

    async fn admit_boot(&self) -> Result<Guard> {
        Ok(Guard::default())
    }
}

#[async_trait]
impl Membership for SingleServer {
    async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(Vec::new())
    }

    fn own_node(&self) -> Option<NodeRecord> {
        None
    }

    fn is_ready(&self) -> bool {
        true
    }

    async fn peer(&self, _: &NodeId) -> Option<Peer> {
        None
    }

    fn avoid(&self, _: &NodeId) {}

    fn begin_relay(&self) -> Guard {
        Guard::default()
    }
}

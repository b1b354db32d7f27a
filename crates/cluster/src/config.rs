//! What the operator tells a node.

use std::net::SocketAddr;
use std::time::Duration;

use forkyard_model::NodeId;

/// How long a node that may have sandboxes to take up waits for the bucket. It looks again once it runs.
pub const BUCKET_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub name: String,
    pub address: SocketAddr,
    pub lease: Duration,
    /// How many running sandboxes make it full.
    pub capacity: u32,
    pub cache_budget: u64,
    /// Whether a stop answers only once its snapshot is in the bucket.
    pub stops_wait: bool,
    /// The generation at which this database may take the bucket over from another copy of itself.
    pub adopt_bucket: Option<String>,
    /// Nodes that will not return, whose pinned layers are to be lost.
    pub give_up_nodes: Vec<NodeId>,
}

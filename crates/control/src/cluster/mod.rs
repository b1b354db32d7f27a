//! Being one node of several.
//!
//! PostgreSQL holds the records, the leases and the locks, and the bucket holds the [layers](crate::layers).
//! A node owns only its unfinished sessions, and the layers that it has yet to store. A call that needs
//! another node's fails with that node's name, before it has had any effect, and the server sends it there.

mod chores;
mod drain;
mod key;
mod lease;
mod members;
mod notices;
mod placement;
mod relocate;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{Address, Sealer, SessionRecord, Store};
use forkyard_wire::{ApiError, Code, NodeId};
use tokio::sync::RwLock;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

pub use self::key::ClusterKey;
use self::lease::Lease;
pub use self::lease::NODE_FILE;
use self::members::Members;
pub use self::members::Peer;
pub use self::relocate::Moved;
use crate::Control;
use crate::error::{Error, Result};
use crate::integrity::{Mode, Opening, Unknown};
use crate::keeper::Keeper;
use crate::layers::{Bucket, Layers, Owner};

/// How long a node that may have sandboxes to take up waits for the bucket. It looks again once it runs.
const BUCKET_TIMEOUT: Duration = Duration::from_secs(3);

/// What all of a cluster's nodes are given alike.
#[derive(Debug)]
pub struct ClusterAccess {
    pub database: Address,
    pub bucket: Bucket,
    pub key: ClusterKey,
}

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

#[derive(Debug)]
pub(crate) struct Cluster {
    pub node: NodeId,
    pub config: NodeConfig,
    pub layers: Layers,
    lease: Arc<Lease>,
    members: Members,
    /// Shared by boots. True once a drain has come to its last stops.
    is_closed: RwLock<bool>,
    relays: TaskTracker,
}

impl Cluster {
    pub async fn join(
        ClusterAccess { database, bucket, key }: ClusterAccess,
        config: NodeConfig,
        opening: &Opening,
        keeper: Arc<Keeper>,
    ) -> Result<(Store, Sealer, Self, Unknown)> {
        let directory = &opening.directory;
        // A node that has been here before may have sandboxes to take up, for which it needs no bucket. It
        // waits for the database, since it loses their disks if it is not back within a lease of the others.
        let is_new = !directory.join(NODE_FILE).exists();
        if !is_new {
            database.await_answer().await;
        }
        let store = Store::connect(database).await?;
        let sealer = store.cluster_sealer(&key.sealer()).await?;
        let mut unknown = opening.node(&sealer, &keeper).await?;
        // Before the lease, so that a node which is given a copy of its database keeps its id and its disks.
        let adopt = config.adopt_bucket.as_deref();
        let owner = if is_new || store.is_copy().await? {
            Some(bucket.owner(&store, adopt).await?)
        } else {
            timeout(BUCKET_TIMEOUT, bucket.owner(&store, adopt)).await.ok().and_then(Result::ok)
        };
        // With no answer from the bucket, the database may be an older state of itself.
        let is_latest = owner.map(Owner::require_ours).transpose()?.is_some()
            && !Opening::is_restored(&store, &keeper).await?;
        if opening.mode == Mode::Check && !is_latest {
            unknown = Unknown::SetAside;
        }
        let lease = Lease::take(&store, &config, directory, keeper).await?;
        let (node, layers) = (lease.record().id, Layers::new(bucket));
        let (members, is_closed, relays) = Default::default();
        Ok((store, sealer, Self { node, config, layers, lease, members, is_closed, relays }, unknown))
    }
}

impl Control {
    /// Absent on a single server.
    pub fn node(&self) -> Option<&NodeId> {
        self.cluster.as_ref().map(|cluster| &cluster.node)
    }

    /// Sends the request to the session's node, unless the session has finished.
    pub(crate) fn require_here(&self, session: &SessionRecord) -> Result<()> {
        match &session.node {
            Some(node) if session.stopped.is_none() && Some(node) != self.node() => Err(elsewhere(node)),
            _ => Ok(()),
        }
    }
}

pub(crate) fn elsewhere(node: &NodeId) -> Error {
    let refusal =
        Code::Unavailable.because(format_args!("The request is for {node}, which cannot be reached."));
    ApiError { elsewhere: Some(node.clone()), ..refusal }.into()
}

/// Asks until there is an answer: at once, and then less and less often.
pub(crate) async fn poll<T, F: Future<Output = Result<Option<T>>>>(ask: impl Fn() -> F) -> Result<T> {
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(pause).await;
        pause = Duration::from_millis(200).min(pause * 3 / 2);
    }
}

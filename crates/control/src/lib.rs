//! The lifecycle of sandboxes, sessions and commands. Knows nothing of the public API's HTTP.
//!
//! [`Control`] is the one object that the routes call. Every method that reaches a record takes the
//! caller's [`Project`], and treats another project's objects as missing.

mod access;
mod activity;
mod agent;
mod audit;
mod clock;
mod cluster;
mod command;
mod costs;
mod drives;
mod egress;
mod engines;
mod error;
mod events;
mod explain;
mod fail_point;
mod files;
mod images;
mod ingress;
mod inspect;
mod integrity;
mod keeper;
mod launch;
mod layers;
mod lifecycle;
mod lists;
mod live;
mod locks;
mod machine;
mod metrics;
mod once;
mod pass;
mod ports;
mod prepared;
mod previews;
mod project;
mod quota;
mod readings;
mod settings;
mod slots;
mod snapshots;
mod source;
mod still;
mod storage;
mod templates;
mod terminals;
mod tool;
mod view;
mod webhooks;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use access::{Actor, Issuers, new_admin_key};
pub use audit::{Attempt, OpenTrail, Trail};
pub use cluster::{ClusterAccess, ClusterKey, Moved, NODE_FILE, NodeConfig, Peer};
pub use command::{CommandHandle, Output};
pub use costs::no_capacity;
pub use egress::save_transfers;
pub use error::{Error, Result};
pub use events::Feed;
use forkyard_gateway::Gateway;
pub use forkyard_gateway::{Bypass, Caps, Config as GatewayConfig};
pub use forkyard_store::{Address as DatabaseAddress, Project};
use forkyard_store::{Sealer, Store};
use forkyard_wire::{ApiError, ProjectId, SessionId, SnapshotId};
pub use images::MAX_IMAGE_BYTES;
#[cfg(feature = "fuzz")]
pub use inspect::fuzz;
pub use inspect::{Download, Export, expand_home};
pub use integrity::{DATABASE_FILE, Mode, Opening, SEALING_KEY_FILE, SetAside};
pub use layers::Bucket;
pub use once::Idempotency;
pub use previews::{Admission, Preview};
pub use still::Subject;
pub use terminals::{Keyboard, Screen, Seat, Shown};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::access::Access;
use crate::audit::Audit;
use crate::cluster::Cluster;
use crate::drives::DriveLocks;
use crate::egress::Egress;
use crate::error::{During, log_failure};
use crate::images::Images;
use crate::integrity::Verified;
use crate::keeper::Keeper;
use crate::live::Live;
use crate::locks::{ClusterLocks, Locks};
use crate::metrics::Metrics;
use crate::prepared::Prepared;
use crate::quota::ToolTurns;
use crate::slots::Slots;
use crate::storage::{StorageShares, VolumeLimits};
use crate::webhooks::Couriers;

/// What the operator chose. Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct Config {
    pub gateway: GatewayConfig,
    /// The URL that forward tokens name as their issuer.
    pub issuer: String,
    pub memory_per_vcpu: u64,
    pub max_vcpus: u32,
    pub max_processes: u32,
    pub disk_limit: u64,
    pub drive_limit: u64,
    /// For each session.
    pub output_limit: u64,
    /// For each upload, unpacked.
    pub upload_limit: u64,
    /// For each project's pulled images, unpacked.
    pub pull_limit: u64,
    pub max_timeout_ms: u64,
    /// How many sandboxes are kept ready, and the memory that they may take together.
    pub prepared: u16,
    pub prepared_memory: u64,
    /// What the server leaves free on the host's disk.
    pub host_reserve: u64,
    /// In milliseconds, like the next two.
    pub audit_retention: u64,
    pub event_retention: u64,
    /// The wait before each retry of a delivery.
    pub webhook_retries: Vec<u64>,
    pub issuers: Issuers,
    pub previews: forkyard_wire::PreviewOrigin,
}

#[derive(Debug)]
pub struct Control {
    config: Config,
    /// The server's own directory.
    directory: PathBuf,
    store: Store,
    sealer: Sealer,
    keeper: Arc<Keeper>,
    /// Absent on a single server.
    cluster: Option<Cluster>,
    /// A session that was started in another epoch went down with the host.
    epoch: String,
    gateway: Gateway,
    egress: Egress,
    images: Images,
    pub budget: forkyard_share::Budget,
    storage: StorageShares,
    volume_limits: VolumeLimits,
    slots: Slots,
    prepared: Prepared,
    access: Access,
    audit: Audit,
    couriers: Couriers,
    tool_turns: ToolTurns,
    pub metrics: Metrics,
    pub set_aside: SetAside,
    /// Every session that has an agent, from its boot until its stop is on record.
    live: Mutex<HashMap<SessionId, Arc<Live>>>,
    // An operation that takes several kinds of lock takes them in the order in which they stand here.
    receipt_locks: ClusterLocks<String>,
    /// By a recipe's hash. It carries a failed build's refusal to those who waited for it.
    build_locks: ClusterLocks<String, Option<ApiError>>,
    template_locks: ClusterLocks<String>,
    /// Held for each transition of a sandbox.
    sandbox_locks: ClusterLocks<(ProjectId, String)>,
    /// Shared while a snapshot is copied, and exclusive while it is changed.
    snapshot_locks: ClusterLocks<SnapshotId>,
    /// Lets those who share a snapshot take turns at recording their use.
    use_locks: Locks<SnapshotId>,
    /// Shared while a tool reads a snapshot's volume, and exclusive while that is removed.
    volume_locks: Locks<SnapshotId>,
    drive_locks: DriveLocks,
    quota_locks: ClusterLocks<ProjectId>,
    /// The operations that run on even if their caller hangs up.
    operations: TaskTracker,
}

/// Halts every sandbox, saving none, and has the keeper give back all that it holds on the host.
pub async fn release_host(keeper: OwnedFd) -> Result<()> {
    Keeper::new(keeper)?.release().await
}

/// The same, unless a sandbox is running.
pub async fn release_idle_host(keeper: OwnedFd) -> Result<()> {
    let keeper = Keeper::new(keeper)?;
    if keeper.slots().await?.0.is_empty() { keeper.release().await } else { Ok(()) }
}

impl Control {
    /// Opens the records, and finishes or undoes whatever the last server left.
    pub async fn open(
        config: Config,
        node: Option<(ClusterAccess, NodeConfig)>,
        opening: Opening,
        keeper: OwnedFd,
    ) -> Result<Arc<Self>> {
        let keeper = Arc::new(Keeper::new(keeper)?);
        let (store, sealer, cluster, unknown, identity) = match node {
            Some((access, node)) => {
                let (store, sealer, cluster, unknown) =
                    Cluster::join(access, node, &opening, Arc::clone(&keeper)).await?;
                (store, sealer, Some(cluster), unknown, None)
            }
            None => {
                let Verified { store, sealer, unknown, identity } = opening.records(&keeper).await?;
                keeper.announce_volumes_in(store.clone());
                (store, sealer, None, unknown, Some(identity))
            }
        };
        let (taken, epoch) = keeper.slots().await?;
        let [tun, listener] = keeper.open_gateway().await?;
        let gateway = Gateway::start(tun, listener, config.gateway.clone()).during("start the gateway")?;
        let budget = costs::budget(keeper.measure_memory().await?.total_bytes);
        let node = cluster.as_ref().map(|cluster| cluster.node.clone());
        let control = Arc::new(Self {
            slots: Slots::new(budget.clone(), config.prepared),
            budget,
            storage: StorageShares::new(
                &store,
                &keeper,
                node,
                opening.directory.clone(),
                config.host_reserve,
            ),
            volume_limits: VolumeLimits::new(&keeper, &store, config.disk_limit),
            access: Access::new(&config, &store)?,
            audit: Audit::default(),
            couriers: Couriers::new(&store),
            tool_turns: ToolTurns::default(),
            prepared: Prepared::new(&config),
            metrics: Metrics::default(),
            set_aside: SetAside(Arc::clone(&keeper)),
            config,
            directory: opening.directory.clone(),
            cluster,
            sealer,
            keeper,
            epoch,
            gateway,
            egress: Egress::new(&store),
            images: Images::new(&store),
            live: Mutex::default(),
            sandbox_locks: ClusterLocks::new("sandbox", &store),
            snapshot_locks: ClusterLocks::new("snapshot", &store),
            receipt_locks: ClusterLocks::new("receipt", &store),
            build_locks: ClusterLocks::new("build", &store),
            template_locks: ClusterLocks::new("template", &store),
            use_locks: Locks::default(),
            volume_locks: Locks::default(),
            drive_locks: DriveLocks::new(&store),
            quota_locks: ClusterLocks::new("quota", &store),
            store,
            operations: TaskTracker::new(),
        });
        control.attend_cluster();
        control.recover(taken, unknown).await?;
        match identity {
            Some(identity) => {
                opening.advance(identity, &control.store, &control.sealer, &control.keeper).await
            }
            None => {
                log_failure(Opening::stamp_node(&control.store, &control.sealer, &control.keeper).await);
            }
        }
        tokio::spawn(storage::watch(Arc::clone(&control)));
        Ok(control)
    }

    /// Resolves when the keeper has gone, after which nothing can be started or stopped.
    pub async fn keeper_lost(&self) {
        self.keeper.closed().await;
    }

    /// Resolves when no operation is under way.
    pub async fn idle(&self) {
        self.operations.close();
        self.operations.wait().await;
    }

    /// Runs `operation` as a task of its own, so that dropping the caller cannot leave it half done.
    async fn to_the_end<T, F>(self: &Arc<Self>, operation: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: Send + 'static,
    {
        self.operations
            .spawn(operation(Arc::clone(self)).in_current_span())
            .await
            .during("finish the operation")?
    }
}

//! The services that are the same for a single server and a node, and the places where those differ.

use std::path::PathBuf;
use std::sync::Arc;

use forkyard_common::{During, Operations, Result};
use forkyard_gateway::Gateway;
use forkyard_model::NodeId;
use forkyard_protocol::Slot;
use forkyard_runtime::{
    GaugeReader, Guests, KeeperClient, Metrics, Slots, ThisHost, ToolRunner, server_budget,
};
use forkyard_sandbox::{Membership, Placement, SandboxLocks};
use forkyard_share::Budget;
use forkyard_storage::{
    Accounting, DriveLocks, DriveRecords, DriveVolumes, HostDisk, OutputDirectory, Replication,
    StorageShares, VolumeLimits, VolumeStore,
};
use forkyard_store::{Sealer, Store};
use forkyard_tenancy::Broadcast;

use super::config::ServiceConfig;

#[derive(Debug)]
pub struct Foundation {
    pub store: Store,
    pub sealer: Arc<Sealer>,
    pub keeper: Arc<KeeperClient>,
    pub operations: Operations,
    pub gateway: Gateway,
    pub budget: Budget,
    pub host: Arc<ThisHost>,
    pub slots: Arc<Slots>,
    pub metrics: Arc<Metrics>,
    pub shares: Arc<StorageShares>,
    pub volume_limits: Arc<VolumeLimits>,
    pub drive_locks: Arc<DriveLocks>,
    pub guests: Arc<Guests>,
    pub gauges: Arc<GaugeReader>,
    pub tools: Arc<ToolRunner>,
    pub disk: Arc<HostDisk>,
    pub output: Arc<OutputDirectory>,
    pub drive_records: Arc<DriveRecords>,
    pub sandbox_locks: Arc<SandboxLocks>,
    pub directory: PathBuf,
}

/// What a single server and a node each implement in their own way.
#[derive(Debug)]
pub struct Backends {
    pub volumes: Arc<dyn VolumeStore>,
    pub replication: Arc<dyn Replication>,
    pub drive_volumes: Arc<dyn DriveVolumes>,
    pub broadcast: Arc<dyn Broadcast>,
    pub placement: Arc<dyn Placement>,
    pub membership: Arc<dyn Membership>,
}

impl Foundation {
    /// Also gives the slots that the keeper has found in use.
    pub async fn open(
        config: &ServiceConfig,
        directory: PathBuf,
        keeper: Arc<KeeperClient>,
        store: Store,
        sealer: Sealer,
        node: Option<NodeId>,
        accounting: Arc<dyn Accounting>,
    ) -> Result<(Self, Vec<Slot>)> {
        let (taken, epoch) = keeper.slots().await?;
        let [tun, listener] = keeper.open_gateway().await?;
        let gateway = Gateway::start(tun, listener, config.gateway.clone()).during("start the gateway")?;
        let budget = server_budget(keeper.measure_memory().await?.total_bytes);

        let (sealer, operations, metrics) = (Arc::new(sealer), Operations::default(), Arc::default());
        let host = Arc::new(ThisHost { node, epoch });
        let slots = Arc::new(Slots::new(budget.clone(), config.prepared + config.standbys));
        let shares =
            Arc::new(StorageShares::new(&store, &keeper, accounting, directory.clone(), config.host_reserve));
        let volume_limits = Arc::new(VolumeLimits::new(&keeper, &store, config.disk_limit));
        let drive_locks = Arc::new(DriveLocks::new(&store));
        let guests = Arc::new(Guests::new(store.clone(), keeper.clone(), host.clone()));
        let gauges = Arc::new(GaugeReader::new(keeper.clone()));
        let tools = Arc::new(ToolRunner::new(keeper.clone(), slots.clone(), config.disk_limit));
        let disk =
            Arc::new(HostDisk::new(store.clone(), keeper.clone(), directory.clone(), config.host_reserve));
        let output =
            Arc::new(OutputDirectory::new(store.clone(), shares.clone(), guests.clone(), directory.clone()));
        let drive_records = Arc::new(DriveRecords::new(store.clone(), keeper.clone()));
        let sandbox_locks = Arc::new(SandboxLocks::new(store.clone(), host.clone()));
        let foundation = Self {
            store,
            sealer,
            keeper,
            operations,
            gateway,
            budget,
            host,
            slots,
            metrics,
            shares,
            volume_limits,
            drive_locks,
            guests,
            gauges,
            tools,
            disk,
            output,
            drive_records,
            sandbox_locks,
            directory,
        };
        Ok((foundation, taken))
    }
}

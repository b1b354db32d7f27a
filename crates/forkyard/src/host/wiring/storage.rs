//! The services of the crate `storage`, each with what it needs.

use std::sync::Arc;

use forkyard_storage::{
    DriveMounts, Drives, ImagePuller, ImageUnpacker, Images, OutputAccess, Pools, RegistryLogins, SetAside,
    SnapshotQueries, SnapshotVolumes, Snapshots, Snapshotter,
};

use super::config::ServiceConfig;
use super::foundation::{Backends, Foundation};
use super::tenancy::TenancyServices;

#[derive(Debug)]
pub struct StorageServices {
    pub pools: Arc<Pools>,
    pub output_access: Arc<OutputAccess>,
    pub snapshot_queries: Arc<SnapshotQueries>,
    pub snapshots: Arc<Snapshots>,
    pub snapshot_volumes: Arc<SnapshotVolumes>,
    pub snapshotter: Arc<Snapshotter>,
    pub drive_mounts: Arc<DriveMounts>,
    pub drives: Arc<Drives>,
    pub images: Arc<Images>,
    pub logins: Arc<RegistryLogins>,
    pub unpacker: Arc<ImageUnpacker>,
    pub puller: Arc<ImagePuller>,
    pub set_aside: Arc<SetAside>,
}

impl StorageServices {
    pub fn new(
        config: &ServiceConfig,
        base: &Foundation,
        backends: &Backends,
        tenancy: &TenancyServices,
    ) -> Self {
        let pools = Arc::new(Pools::new(
            base.keeper.clone(),
            base.shares.clone(),
            base.disk.clone(),
            config.host_reserve,
        ));
        let output_access = Arc::new(OutputAccess::new(
            base.store.clone(),
            base.host.clone(),
            backends.volumes.clone(),
            base.output.clone(),
        ));
        let snapshot_queries =
            Arc::new(SnapshotQueries::new(base.store.clone(), backends.replication.clone()));
        let snapshot_volumes = Arc::new(SnapshotVolumes::new(base.keeper.clone(), backends.volumes.clone()));
        let snapshots = Arc::new(Snapshots::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            backends.volumes.clone(),
            backends.replication.clone(),
            snapshot_queries.clone(),
            snapshot_volumes.clone(),
            config.disk_limit,
        ));
        let snapshotter = Arc::new(Snapshotter::new(
            base.store.clone(),
            base.keeper.clone(),
            base.host.clone(),
            base.shares.clone(),
            base.volume_limits.clone(),
            backends.volumes.clone(),
            base.guests.clone(),
            base.disk.clone(),
            snapshot_volumes.clone(),
        ));
        let drive_mounts = Arc::new(DriveMounts::new(
            base.store.clone(),
            base.drive_locks.clone(),
            backends.drive_volumes.clone(),
            base.drive_records.clone(),
        ));
        let drives = Arc::new(Drives::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            base.shares.clone(),
            base.drive_locks.clone(),
            backends.drive_volumes.clone(),
            base.disk.clone(),
            base.drive_records.clone(),
            config.drive_limit,
        ));
        let images = Arc::new(Images::new(base.store.clone()));
        let logins = Arc::new(RegistryLogins::new(base.store.clone(), base.sealer.clone()));
        let unpacker = Arc::new(ImageUnpacker::new(
            base.store.clone(),
            base.keeper.clone(),
            base.shares.clone(),
            backends.volumes.clone(),
            base.tools.clone(),
            config.pull_limit,
        ));
        let puller = Arc::new(ImagePuller::new(
            base.store.clone(),
            backends.volumes.clone(),
            tenancy.rules.clone(),
            base.disk.clone(),
            images.clone(),
            logins.clone(),
            unpacker.clone(),
        ));
        let set_aside = Arc::new(SetAside::new(base.keeper.clone()));
        Self {
            pools,
            output_access,
            snapshot_queries,
            snapshots,
            snapshot_volumes,
            snapshotter,
            drive_mounts,
            drives,
            images,
            logins,
            unpacker,
            puller,
            set_aside,
        }
    }
}

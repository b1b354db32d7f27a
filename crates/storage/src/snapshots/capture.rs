//! Turning a session's disk into a snapshot, while it runs or once it has halted.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Records, Result, WithEvents, clock, fail_point, log_failure};
use forkyard_model::{CreationMethod, KeepDisk, SnapshotId, SnapshotOrigin};
use forkyard_runtime::{Guests, KeeperClient, ThisHost, volume};
use forkyard_store::{Batch, Durability, SandboxRecord, SessionRecord, SnapshotRecord, Store};

use super::lifetime::DEFAULT_SNAPSHOT_LIFETIME;
use super::removal::SnapshotVolumes;
use crate::capacity::host_disk::HostDisk;
use crate::capacity::shares::StorageShares;
use crate::capacity::volume_limits::VolumeLimits;
use crate::volumes::VolumeStore;

#[derive(Debug, new)]
pub struct Snapshotter {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    shares: Arc<StorageShares>,
    volume_limits: Arc<VolumeLimits>,
    volumes: Arc<dyn VolumeStore>,
    guests: Arc<Guests>,
    disk: Arc<HostDisk>,
    snapshot_volumes: Arc<SnapshotVolumes>,
}

impl Snapshotter {
    /// Takes a snapshot of a session that runs on, and records it. The caller holds the sandbox's lock.
    pub async fn snapshot_live(
        &self,
        sandbox: &SandboxRecord,
        session: &SessionRecord,
        origin: SnapshotOrigin,
        lifetime: Option<u64>,
    ) -> Result<SnapshotRecord> {
        self.disk.admit().await?;
        self.shares.admit(&self.store.project_record(&sandbox.project).await?).await?;
        // A fork's snapshot is on record as durably as the forks, which alone make it worth keeping.
        let (method, durability) = match origin {
            SnapshotOrigin::Fork => (CreationMethod::Automatic, Durability::Process),
            _ => (CreationMethod::Manual, Durability::Disk),
        };
        let lifetime = lifetime.or(sandbox.settings.snapshot_expiration).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
        self.guests.flush(&session.id).await?;
        let snapshot = self.keep_disk(session, KeepDisk { method, lifetime }, origin).await?;
        let snapshot = snapshot.ok_or("it is missing").during("find the session's disk")?;
        fail_point("checkpoint-after-snapshot");
        let batch = Batch::new().put(&snapshot).snapshot_created(&sandbox.name, &snapshot);
        if let Err(error) = self.volumes.commit(batch, Some(&snapshot), None, durability).await {
            self.snapshot_volumes.remove(&snapshot.id).await;
            return Err(error);
        }
        fail_point("checkpoint-after-commit");
        if let Some(guest) = self.guests.get(&session.id) {
            let charged = snapshot.size_bytes - session.inherited_bytes;
            log_failure(self.volume_limits.excuse_checkpoint(session, &guest, charged).await);
        }
        Ok(snapshot)
    }

    /// Takes the snapshot, unless a power cut took the disk before it was ever written out.
    pub async fn keep_disk(
        &self,
        session: &SessionRecord,
        keep: KeepDisk,
        origin: SnapshotOrigin,
    ) -> Result<Option<SnapshotRecord>> {
        let id = SnapshotId::random();
        let freeze = (origin != SnapshotOrigin::Stop).then_some(session.slot);
        let written = self.keeper.snapshot(volume(&session.id), volume(&id), freeze).await?;
        let now = clock::unique();
        Ok(written.map(|written| SnapshotRecord {
            id,
            project: session.project.clone(),
            sandbox: session.sandbox.clone(),
            session: session.id.clone(),
            parent: session.source_snapshot.clone(),
            machine: session.machine.clone(),
            method: keep.method,
            origin,
            recovered: session.epoch != self.host.epoch,
            region: session.region.clone(),
            size_bytes: session.inherited_bytes + written,
            measured: false,
            lifetime: keep.lifetime,
            pins: Vec::new(),
            orphaned: false,
            deleted: false,
            lost: false,
            created_at: now,
            updated_at: now,
            last_used_at: now,
        }))
    }
}

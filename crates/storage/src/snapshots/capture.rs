//! Turning a session's disk into a snapshot, while it runs or once it has halted.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Records, Result, WithEvents, clock, fail_point, log_failure};
use forkyard_model::{CreationMethod, KeepDisk, SnapshotId, SnapshotOrigin};
use forkyard_runtime::{Guests, KeeperClient, ThisHost, volume};
use forkyard_store::{
    Batch, Durability, Presets, SandboxRecord, SavedMemory, SessionRecord, SnapshotRecord, Store,
};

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

/// A snapshot that is yet to be taken.
#[derive(Debug)]
pub struct SnapshotPlan {
    pub id: SnapshotId,
    pub keep: KeepDisk,
    pub origin: SnapshotOrigin,
}

impl SnapshotPlan {
    pub fn new(keep: KeepDisk, origin: SnapshotOrigin) -> Self {
        Self { id: SnapshotId::random(), keep, origin }
    }

    /// For a session that runs on.
    pub fn live(sandbox: &SandboxRecord, origin: SnapshotOrigin, lifetime: Option<u64>) -> Self {
        let method =
            if origin == SnapshotOrigin::Fork { CreationMethod::Automatic } else { CreationMethod::Manual };
        let lifetime = lifetime.or(sandbox.settings.snapshot_expiration).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
        Self::new(KeepDisk { method, lifetime }, origin)
    }
}

impl Snapshotter {
    /// Takes a snapshot of a session that runs on, and records it. The caller holds the sandbox's lock.
    pub async fn snapshot_live(
        &self,
        sandbox: &SandboxRecord,
        session: &SessionRecord,
        plan: SnapshotPlan,
    ) -> Result<SnapshotRecord> {
        self.admit(sandbox).await?;
        self.guests.flush(&session.id).await?;
        let snapshot = self.keep_disk(sandbox, session, plan).await?;
        let snapshot = snapshot.ok_or("it is missing").during("find the session's disk")?;
        self.record_live(sandbox, session, &snapshot, Batch::new()).await.map(|()| snapshot)
    }

    /// Refuses a snapshot that is not a stop's, unless the project has room.
    pub async fn admit(&self, sandbox: &SandboxRecord) -> Result<()> {
        self.disk.admit().await?;
        self.shares.admit(&self.store.project_record(&sandbox.project).await?).await
    }

    /// Commits the snapshot of a session that has not halted, with `batch`, or else removes its volume.
    pub async fn record_live(
        &self,
        sandbox: &SandboxRecord,
        session: &SessionRecord,
        snapshot: &SnapshotRecord,
        batch: Batch,
    ) -> Result<()> {
        fail_point("checkpoint-after-snapshot");
        // A fork's snapshot is on record as durably as the forks, which alone make it worth keeping.
        let durability =
            if snapshot.origin == SnapshotOrigin::Fork { Durability::Process } else { Durability::Disk };
        let batch = Batch::new().put(snapshot).snapshot_created(&sandbox.name, snapshot).and(batch);
        if let Err(error) = self.volumes.commit(batch, Some(snapshot), None, durability).await {
            self.snapshot_volumes.remove(&snapshot.id).await;
            return Err(error);
        }
        fail_point("checkpoint-after-commit");
        if let Some(guest) = self.guests.get(&session.id) {
            let charged = snapshot.size_bytes - session.inherited_bytes;
            log_failure(self.volume_limits.excuse_checkpoint(session, &guest, charged).await);
        }
        Ok(())
    }

    /// Takes the snapshot, unless a power cut took the disk before it was ever written out.
    pub async fn keep_disk(
        &self,
        sandbox: &SandboxRecord,
        session: &SessionRecord,
        plan: SnapshotPlan,
    ) -> Result<Option<SnapshotRecord>> {
        let freeze = (plan.origin != SnapshotOrigin::Stop).then_some(session.slot);
        let written = self.keeper.snapshot(volume(&session.id), volume(&plan.id), freeze).await?;
        Ok(written.map(|written| self.describe(sandbox, session, plan, written, None)))
    }

    /// The record of a snapshot that has just been taken, whose session had `written` that much.
    pub fn describe(
        &self,
        sandbox: &SandboxRecord,
        session: &SessionRecord,
        SnapshotPlan { id, keep, origin }: SnapshotPlan,
        written: u64,
        memory: Option<SavedMemory>,
    ) -> SnapshotRecord {
        let (now, services) = (clock::unique(), sandbox.settings.services.clone());
        // Any other snapshot is one of Vercel's, which keeps no variables.
        let has_presets = memory.is_some() || !services.is_empty();
        SnapshotRecord {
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
            memory,
            presets: has_presets.then(|| Presets {
                env: sandbox.env.clone(),
                services,
                is_from_recipe: false,
            }),
        }
    }
}

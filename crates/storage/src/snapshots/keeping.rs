//! Using, holding, deleting and evicting snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{
    ClusterLocks, ExclusiveLock, Guard, Locks, Operations, Records, Result, SharedLock, WithEvents, clock,
    fail_point, log_failure, refuse, snapshot_gone,
};
use forkyard_model::{Code, ProjectId, SnapshotId, SnapshotOrigin};
use forkyard_protocol::keeper::VolumeKind;
use forkyard_runtime::{KeeperClient, volume};
use forkyard_store::{Batch, Durability, Pin, ProjectRecord, SandboxRecord, SnapshotRecord, Store};

use super::lifetime::DEFAULT_SNAPSHOT_LIFETIME;
use super::queries::{SnapshotInfo, SnapshotQueries};
use super::removal::SnapshotVolumes;
use super::replication::Replication;
use crate::volumes::VolumeStore;

#[derive(Debug, new)]
pub struct Snapshots {
    /// Shared while a snapshot is copied, and exclusive while it is changed.
    #[new(value = r#"ClusterLocks::new("snapshot", &store)"#)]
    record_locks: ClusterLocks<SnapshotId>,
    /// Lets those who share a snapshot take turns at recording their use.
    #[new(default)]
    use_locks: Locks<SnapshotId>,
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    volumes: Arc<dyn VolumeStore>,
    replication: Arc<dyn Replication>,
    snapshot_queries: Arc<SnapshotQueries>,
    snapshot_volumes: Arc<SnapshotVolumes>,
    disk_limit: u64,
}

impl Snapshots {
    /// Sessions and snapshots that came from it are unharmed. Repeating it gives the same answer.
    pub async fn delete(self: &Arc<Self>, project: ProjectRecord, id: SnapshotId) -> Result<SnapshotInfo> {
        self.operations
            .run(self, |this| async move {
                let (snapshot, lock) = this.lock_one(&project.id, &id).await?;
                if snapshot.is_held() {
                    return refuse(Code::Held, format_args!("The snapshot {id} is held. Release it first."));
                }
                if let Some(Pin::Template(name)) = snapshot.pins.first() {
                    return refuse(
                        Code::Conflict,
                        format_args!("The template '{name}' names {id}. Delete that first."),
                    );
                }
                let record = this.delete_and_collect(snapshot, lock).await?;
                Ok(SnapshotInfo { record, is_usable: false, is_safe: None })
            })
            .await
    }

    /// Restarts a snapshot's lifetime, and has its files here. The caller shares its lock.
    pub async fn use_snapshot(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<(SnapshotRecord, [Guard; 2])> {
        // Users take turns at the record, so that only the first measures.
        let _turn = self.use_locks.exclusive(id.clone()).await;
        let mut snapshot = self.store.usable_snapshot(project, id).await?;
        let copies = self.volumes.fetch_disk(&snapshot.machine.image, Some((project, id))).await?;
        // The size only ever grows, since btrfs credits a deleted file to the session that wrote it.
        // Measuring corrects that, which is worth its time only once the limit is near.
        if !snapshot.measured && snapshot.size_bytes > self.disk_limit / 2 {
            let measured = self.keeper.measure(VolumeKind::Snapshot, volume(id)).await;
            if let Some(size) = log_failure(measured) {
                (snapshot.size_bytes, snapshot.measured) = (snapshot.size_bytes.min(size), true);
            }
        }
        if !snapshot.is_held() {
            snapshot.last_used_at = clock::now().max(snapshot.last_used_at);
        }
        self.store.put(&snapshot).await?;
        Ok((snapshot, copies))
    }

    /// Applies the sandbox's `keepLastSnapshots` to those made at its stops. A recovered one may lack
    /// writes, and one that is not safe may be lost, so neither takes the place of a sound one.
    pub async fn evict(&self, sandbox: &SandboxRecord) -> Result<()> {
        let Some(keep) = sandbox.settings.keep_last_snapshots else { return Ok(()) };
        let lifetime = sandbox.settings.snapshot_expiration.unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
        let mut snapshots = self.store.snapshots_of(&sandbox.id).await?;
        snapshots.retain(|snapshot| snapshot.origin == SnapshotOrigin::Stop);
        let (mut newest_first, mut sound) = (snapshots.iter(), 0);
        while sound < keep.count
            && let Some(kept) = newest_first.next()
        {
            sound += u32::from(!kept.recovered && !self.replication.is_at_risk(&kept.id).await?);
        }
        for evicted in newest_first {
            let (evicted, lock) = self.lock_one(&evicted.project, &evicted.id).await?;
            if keep.delete_evicted && !self.is_needed(&evicted).await? {
                self.delete_and_collect(evicted, lock).await?;
            } else if !keep.delete_evicted && evicted.lifetime != lifetime && !evicted.is_held() {
                self.store.put(&SnapshotRecord { lifetime, updated_at: clock::now(), ..evicted }).await?;
            }
        }
        Ok(())
    }

    /// Deletes those of `ids` that were kept for other sandboxes and are needed no longer. A live fork's
    /// also stays while a snapshot descends from it, as the point at which the forks branch.
    pub async fn collect_transient(
        &self,
        project: &ProjectId,
        ids: impl IntoIterator<Item = SnapshotId>,
    ) -> Result<()> {
        let mut candidates: Vec<_> = ids.into_iter().collect();
        while let Some(id) = candidates.pop() {
            if !self.store.snapshot_record(project, &id).await?.is_transient() {
                continue;
            }
            let (snapshot, _lock) = self.lock_one(project, &id).await?;
            let branches = !snapshot.orphaned && self.store.has_kept_child(&id).await?;
            if !snapshot.deleted
                && !branches
                && !self.is_needed(&snapshot).await?
                && !self.replication.is_fallback(&id).await?
            {
                candidates.extend(self.delete_locked(snapshot).await?.parent);
            }
        }
        Ok(())
    }

    /// For those that a crash kept from being collected.
    pub async fn collect_all_transient(&self) -> Result<()> {
        for snapshot in self.store.kept_snapshots().await?.into_iter().filter(SnapshotRecord::is_transient) {
            log_failure(self.collect_transient(&snapshot.project, [snapshot.id]).await);
        }
        Ok(())
    }

    pub async fn delete_if_expired(&self, snapshot: &SnapshotRecord) -> Result<()> {
        let (snapshot, lock) = self.lock_one(&snapshot.project, &snapshot.id).await?;
        if !snapshot.is_usable(clock::for_expiry()) {
            let snapshot = self.delete_and_collect(snapshot, lock).await?;
            tracing::info!("the snapshot {} of {} has expired", snapshot.id, snapshot.project);
        }
        Ok(())
    }

    async fn is_needed(&self, snapshot: &SnapshotRecord) -> Result<bool> {
        Ok(!snapshot.pins.is_empty() || self.store.is_current_snapshot(snapshot, None).await?)
    }

    pub async fn lock_one(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<(SnapshotRecord, ExclusiveLock)> {
        let lock = self.record_locks.exclusive(id.clone()).await;
        Ok((self.store.snapshot_record(project, id).await?, lock))
    }

    pub async fn lock_all(
        &self,
        project: &ProjectId,
        ids: impl IntoIterator<Item = SnapshotId>,
    ) -> Result<(Vec<SnapshotRecord>, Vec<ExclusiveLock>)> {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        let locks = self.record_locks.exclusive_all(ids.clone()).await;
        let mut snapshots = Vec::new();
        for id in &ids {
            snapshots.push(self.store.snapshot_record(project, id).await?);
        }
        Ok((snapshots, locks))
    }

    async fn delete_and_collect(
        &self,
        snapshot: SnapshotRecord,
        lock: ExclusiveLock,
    ) -> Result<SnapshotRecord> {
        let snapshot = self.delete_locked(snapshot).await?;
        drop(lock);
        log_failure(self.collect_transient(&snapshot.project, snapshot.parent.clone()).await);
        Ok(snapshot)
    }

    /// The record goes first and durably, so that no record ever promises files that are gone.
    async fn delete_locked(&self, mut snapshot: SnapshotRecord) -> Result<SnapshotRecord> {
        if !snapshot.deleted {
            snapshot.mark_deleted(clock::now());
            let sandbox =
                self.store.get::<SandboxRecord>(&snapshot.sandbox).await?.map(|sandbox| sandbox.name);
            let batch = Batch::new().put(&snapshot).snapshot_deleted(sandbox.as_deref(), &snapshot);
            self.store.commit(batch, Durability::Disk).await?;
            fail_point("snapshot-delete-after-commit");
            self.snapshot_volumes.remove(&snapshot.id).await;
        }
        Ok(snapshot)
    }

    /// Holds or releases a snapshot. One that its sandbox's hold covers stays held until that is released.
    pub async fn hold(
        self: &Arc<Self>,
        project: ProjectRecord,
        id: SnapshotId,
        held: bool,
    ) -> Result<SnapshotInfo> {
        self.operations
            .run(self, move |this| async move {
                this.replication.await_safe(&this.store.snapshot_record(&project.id, &id).await?.id).await?;
                let (mut snapshot, _lock) = this.lock_one(&project.id, &id).await?;
                if !snapshot.is_usable(clock::for_expiry()) {
                    return Err(snapshot_gone(&id));
                }
                snapshot.set_pin(Pin::Hold, held, clock::now());
                this.store.commit(Batch::new().put(&snapshot), Durability::Disk).await?;
                this.snapshot_queries.describe(snapshot).await
            })
            .await
    }

    /// Keeps the snapshot's record as it is, so that it can be copied.
    pub async fn share(&self, id: &SnapshotId) -> SharedLock {
        self.record_locks.shared(id.clone()).await
    }
}

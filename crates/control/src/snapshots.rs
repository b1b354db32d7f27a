//! Using, deleting and evicting snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;

use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Batch, Durability, Pin, Project, SandboxRecord, SnapshotRecord};
use forkyard_wire::{Code, ProjectId, Snapshot, SnapshotId, SnapshotOrigin};

use crate::error::{Error, Result, log_failure, refuse};
use crate::events::Tell;
use crate::fail_point::fail_point;
use crate::keeper::volume;
use crate::layers::Loan;
use crate::locks::Exclusive;
use crate::settings::DEFAULT_SNAPSHOT_LIFETIME;
use crate::{Control, clock, view};

pub fn gone(id: &SnapshotId) -> Error {
    // Programs match on "no snapshot available", which is Vercel's wording.
    Code::SnapshotNotFound
        .because(format_args!("There is no snapshot available: {id} was deleted or has expired."))
        .into()
}

impl Control {
    pub async fn get_snapshot(&self, project: &Project, id: &SnapshotId) -> Result<Snapshot> {
        self.show_snapshot(self.snapshot_record(&project.id, id).await?).await
    }

    /// Sessions and snapshots that came from it are unharmed. Repeating it gives the same answer.
    pub async fn delete_snapshot(self: &Arc<Self>, project: Project, id: SnapshotId) -> Result<Snapshot> {
        self.to_the_end(|control| async move {
            let (snapshot, lock) = control.own_snapshot(&project.id, &id).await?;
            if snapshot.is_held() {
                return refuse(Code::Held, format_args!("The snapshot {id} is held. Release it first."));
            }
            if let Some(Pin::Template(name)) = snapshot.pins.first() {
                return refuse(
                    Code::Conflict,
                    format_args!("The template '{name}' names {id}. Delete that first."),
                );
            }
            control.delete_and_collect(snapshot, lock).await.map(view::snapshot)
        })
        .await
    }

    pub(crate) async fn snapshot_record(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<SnapshotRecord> {
        match self.store.get::<SnapshotRecord>(id).await? {
            Some(snapshot) if snapshot.project == *project => Ok(snapshot),
            _ => refuse(Code::NotFound, format_args!("There is no snapshot {id}.")),
        }
    }

    pub(crate) async fn usable_snapshot(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<SnapshotRecord> {
        Some(self.snapshot_record(project, id).await?)
            .filter(|snapshot| snapshot.is_usable(clock::for_expiry()))
            .ok_or_else(|| gone(id))
    }

    /// Restarts a snapshot's lifetime, and has its files here. The caller shares its lock.
    pub(crate) async fn use_snapshot(
        self: &Arc<Self>,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<(SnapshotRecord, [Loan; 2])> {
        // Users take turns at the record, so that only the first measures.
        let _turn = self.use_locks.exclusive(id.clone()).await;
        let mut snapshot = self.usable_snapshot(project, id).await?;
        let copies = self.copies_of(&snapshot.machine.image, Some((project, id))).await?;
        // The size only ever grows, since btrfs credits a deleted file to the session that wrote it.
        // Measuring corrects that, which is worth its time only once the limit is near.
        if !snapshot.measured && snapshot.size_bytes > self.config.disk_limit / 2 {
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
    pub(crate) async fn evict_snapshots(self: &Arc<Self>, sandbox: &SandboxRecord) -> Result<()> {
        let Some(keep) = sandbox.settings.keep_last_snapshots else { return Ok(()) };
        let lifetime = sandbox.settings.snapshot_expiration.unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
        let mut snapshots = self.store.snapshots_of(&sandbox.id).await?;
        snapshots.retain(|snapshot| snapshot.origin == SnapshotOrigin::Stop);
        let (mut newest_first, mut sound) = (snapshots.iter(), 0);
        while sound < keep.count
            && let Some(kept) = newest_first.next()
        {
            sound += u32::from(!kept.recovered && !self.is_at_risk(&kept.id).await?);
        }
        for evicted in newest_first {
            let (evicted, lock) = self.own_snapshot(&evicted.project, &evicted.id).await?;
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
    pub(crate) async fn collect_transient(
        self: &Arc<Self>,
        project: &ProjectId,
        ids: impl IntoIterator<Item = SnapshotId>,
    ) -> Result<()> {
        let mut candidates: Vec<_> = ids.into_iter().collect();
        while let Some(id) = candidates.pop() {
            if !self.snapshot_record(project, &id).await?.is_transient() {
                continue;
            }
            let (snapshot, _lock) = self.own_snapshot(project, &id).await?;
            let branches = !snapshot.orphaned && self.store.has_kept_child(&id).await?;
            if !snapshot.deleted
                && !branches
                && !self.is_needed(&snapshot).await?
                && !self.is_fallback(&id).await?
            {
                candidates.extend(self.delete_owned_snapshot(snapshot).await?.parent);
            }
        }
        Ok(())
    }

    /// For those that a crash kept from being collected.
    pub(crate) async fn collect_all_transient(self: &Arc<Self>) -> Result<()> {
        for snapshot in self.store.kept_snapshots().await?.into_iter().filter(SnapshotRecord::is_transient) {
            log_failure(self.collect_transient(&snapshot.project, [snapshot.id]).await);
        }
        Ok(())
    }

    pub(crate) async fn delete_snapshot_if_expired(
        self: &Arc<Self>,
        snapshot: &SnapshotRecord,
    ) -> Result<()> {
        let (snapshot, lock) = self.own_snapshot(&snapshot.project, &snapshot.id).await?;
        if !snapshot.is_usable(clock::for_expiry()) {
            let snapshot = self.delete_and_collect(snapshot, lock).await?;
            tracing::info!("the snapshot {} of {} has expired", snapshot.id, snapshot.project);
        }
        Ok(())
    }

    async fn is_needed(&self, snapshot: &SnapshotRecord) -> Result<bool> {
        Ok(!snapshot.pins.is_empty() || self.store.is_current_snapshot(snapshot, None).await?)
    }

    pub(crate) async fn own_snapshot(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<(SnapshotRecord, Exclusive)> {
        let lock = self.snapshot_locks.exclusive(id.clone()).await;
        Ok((self.snapshot_record(project, id).await?, lock))
    }

    pub(crate) async fn own_snapshots(
        &self,
        project: &ProjectId,
        ids: impl IntoIterator<Item = SnapshotId>,
    ) -> Result<(Vec<SnapshotRecord>, Vec<Exclusive>)> {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        let locks = self.snapshot_locks.exclusive_all(ids.clone()).await;
        let mut snapshots = Vec::new();
        for id in &ids {
            snapshots.push(self.snapshot_record(project, id).await?);
        }
        Ok((snapshots, locks))
    }

    async fn delete_and_collect(
        self: &Arc<Self>,
        snapshot: SnapshotRecord,
        lock: Exclusive,
    ) -> Result<SnapshotRecord> {
        let snapshot = self.delete_owned_snapshot(snapshot).await?;
        drop(lock);
        log_failure(self.collect_transient(&snapshot.project, snapshot.parent.clone()).await);
        Ok(snapshot)
    }

    /// The record goes first and durably, so that no record ever promises files that are gone.
    async fn delete_owned_snapshot(self: &Arc<Self>, mut snapshot: SnapshotRecord) -> Result<SnapshotRecord> {
        if !snapshot.deleted {
            (snapshot.deleted, snapshot.updated_at) = (true, clock::now());
            let sandbox =
                self.store.get::<SandboxRecord>(&snapshot.sandbox).await?.map(|sandbox| sandbox.name);
            let batch = Batch::new().put(&snapshot).snapshot_deleted(sandbox.as_deref(), &snapshot);
            self.store.commit(batch, Durability::Disk).await?;
            fail_point("snapshot-delete-after-commit");
            self.remove_snapshot_volume(&snapshot.id).await;
        }
        Ok(snapshot)
    }
}

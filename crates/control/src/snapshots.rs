//! Using, deleting and evicting snapshots. They are made when a session stops.

use std::sync::Arc;

use forkyard_protocol::keeper::{Tool, VolumeKind};
use forkyard_store::{Batch, Durability, Project, SandboxRecord, SnapshotRecord};
use forkyard_wire::{Code, ProjectId, Snapshot, SnapshotId};

use crate::error::{Result, log_failure, refuse};
use crate::keeper::volume;
use crate::locks::{Exclusive, Shared};
use crate::settings::DEFAULT_SNAPSHOT_LIFETIME;
use crate::{Control, clock, view};

impl Control {
    pub async fn get_snapshot(&self, project: &Project, id: &SnapshotId) -> Result<Snapshot> {
        self.snapshot_record(&project.id, id).await.map(view::snapshot)
    }

    /// Sessions and snapshots that came from it are unharmed. Repeating it gives the same answer.
    pub async fn delete_snapshot(self: &Arc<Self>, project: Project, id: SnapshotId) -> Result<Snapshot> {
        self.to_the_end(|control| async move {
            let (snapshot, _lock) = control.own_snapshot(&project.id, &id).await?;
            control.delete_owned_snapshot(snapshot).await.map(view::snapshot)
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
        match self.snapshot_record(project, id).await? {
            snapshot if snapshot.is_usable(clock::now()) => Ok(snapshot),
            _ => {
                refuse(Code::SnapshotNotFound, format_args!("The snapshot {id} was deleted or has expired."))
            }
        }
    }

    /// Restarts a snapshot's lifetime, and keeps it from being deleted while the lock is held.
    pub(crate) async fn use_snapshot(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<(SnapshotRecord, Shared)> {
        let lock = self.snapshot_locks.shared(id.clone()).await;
        let mut snapshot = self.usable_snapshot(project, id).await?;
        // The size only ever grows, since btrfs credits a deleted file to the session that wrote it.
        // Walking the files corrects that, which is worth its time only once the limit is near.
        if !snapshot.measured && snapshot.size_bytes > self.config.disk_limit / 2 {
            let measured = self.run_tool(Tool::Measure { snapshot: volume(id) }, tokio::io::empty()).await;
            if let Some(size) = log_failure(measured) {
                (snapshot.size_bytes, snapshot.measured) = (snapshot.size_bytes.min(size), true);
            }
        }
        snapshot.last_used_at = clock::now();
        self.store.put(&snapshot).await?;
        Ok((snapshot, lock))
    }

    /// Applies the sandbox's `keepLastSnapshots`.
    pub(crate) async fn evict_snapshots(&self, sandbox: &SandboxRecord) -> Result<()> {
        let Some(keep) = sandbox.settings.keep_last_snapshots else { return Ok(()) };
        let lifetime = sandbox.settings.snapshot_expiration.unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
        for evicted in self.store.snapshots_of(&sandbox.id).await?.iter().skip(keep.count as usize) {
            if keep.delete_evicted {
                self.delete_snapshot_unless_current(evicted).await?;
            } else if evicted.lifetime != lifetime {
                let (evicted, _lock) = self.own_snapshot(&evicted.project, &evicted.id).await?;
                self.store.put(&SnapshotRecord { lifetime, updated_at: clock::now(), ..evicted }).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn delete_snapshot_unless_current(&self, snapshot: &SnapshotRecord) -> Result<()> {
        let (snapshot, _lock) = self.own_snapshot(&snapshot.project, &snapshot.id).await?;
        if !self.store.is_current_snapshot(&snapshot.project, &snapshot.id).await? {
            self.delete_owned_snapshot(snapshot).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_snapshot_if_expired(&self, snapshot: &SnapshotRecord) -> Result<()> {
        let (snapshot, _lock) = self.own_snapshot(&snapshot.project, &snapshot.id).await?;
        if !snapshot.is_usable(clock::now()) {
            self.delete_owned_snapshot(snapshot).await?;
        }
        Ok(())
    }

    async fn own_snapshot(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> Result<(SnapshotRecord, Exclusive)> {
        let lock = self.snapshot_locks.exclusive(id.clone()).await;
        Ok((self.snapshot_record(project, id).await?, lock))
    }

    /// The record goes first and durably, so that no record ever promises files that are gone.
    async fn delete_owned_snapshot(&self, mut snapshot: SnapshotRecord) -> Result<SnapshotRecord> {
        if !snapshot.deleted {
            (snapshot.deleted, snapshot.updated_at) = (true, clock::now());
            self.store.commit(Batch::new().put(&snapshot), Durability::Disk).await?;
            log_failure(self.keeper.delete(VolumeKind::Snapshot, volume(&snapshot.id)).await);
        }
        Ok(snapshot)
    }
}

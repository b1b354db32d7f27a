//! Turning a session's disk into a snapshot, while it runs or once it has halted.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Keep, Project, SessionRecord, SnapshotRecord};
use forkyard_wire::{Code, CreationMethod, Snapshot, SnapshotId, SnapshotOrigin, check_expiration};

use super::Owned;
use crate::error::{During, Result, log_failure, refuse};
use crate::events::Tell;
use crate::fail_point::fail_point;
use crate::keeper::volume;
use crate::settings::DEFAULT_SNAPSHOT_LIFETIME;
use crate::{Control, clock};

impl Control {
    /// Snapshots a running sandbox without stopping it. The snapshot does not become current.
    pub async fn checkpoint(
        self: &Arc<Self>,
        project: Project,
        name: String,
        lifetime: Option<u64>,
    ) -> Result<Snapshot> {
        check_expiration("expiration", lifetime)?;
        self.to_the_end(move |control| async move {
            let owned = control.own_settled(&project.id, &name).await?;
            if owned.session.stopped.is_some() {
                return refuse(
                    Code::SandboxStopped,
                    format_args!("'{name}' is not running, so it has no live disk."),
                );
            }
            let snapshot = control.snapshot_live(&owned, SnapshotOrigin::Checkpoint, lifetime).await?;
            drop(owned);
            control.report_snapshot(snapshot).await
        })
        .await
    }

    pub(super) async fn snapshot_live(
        self: &Arc<Self>,
        owned: &Owned,
        origin: SnapshotOrigin,
        lifetime: Option<u64>,
    ) -> Result<SnapshotRecord> {
        self.admit().await?;
        self.storage.admit(&self.project_record(&owned.sandbox.project).await?).await?;
        // A fork's snapshot is on record as durably as the forks, which alone make it worth keeping.
        let (method, durability) = match origin {
            SnapshotOrigin::Fork => (CreationMethod::Automatic, Durability::Process),
            _ => (CreationMethod::Manual, Durability::Disk),
        };
        let lifetime =
            lifetime.or(owned.sandbox.settings.snapshot_expiration).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
        self.flush(&owned.session.id).await?;
        let snapshot = self.keep_disk(&owned.session, Keep { method, lifetime }, origin).await?;
        let snapshot = snapshot.ok_or("it is missing").during("find the session's disk")?;
        fail_point("checkpoint-after-snapshot");
        let batch = Batch::new().put(&snapshot).snapshot_created(&owned.sandbox.name, &snapshot);
        if let Err(error) =
            self.commit_with_layers(batch, vec![self.snapshot_layer(&snapshot)], durability).await
        {
            self.remove_snapshot_volume(&snapshot.id).await;
            return Err(error);
        }
        fail_point("checkpoint-after-commit");
        if let Some(live) = self.live(&owned.session.id) {
            let charged = snapshot.size_bytes - owned.session.inherited_bytes;
            log_failure(self.volume_limits.excuse_checkpoint(&owned.session, &live, charged).await);
        }
        Ok(snapshot)
    }

    /// Takes the snapshot, unless a power cut took the disk before it was ever written out.
    pub(super) async fn keep_disk(
        &self,
        session: &SessionRecord,
        keep: Keep,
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
            recovered: session.epoch != self.epoch,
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

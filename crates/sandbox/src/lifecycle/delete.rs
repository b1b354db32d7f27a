//! Deleting a sandbox.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{ExclusiveLock, Operations, Result, WithEvents, clock, fail_point, log_failure};
use forkyard_model::{EventType, SessionEvent};
use forkyard_storage::{DriveMounts, OutputDirectory, SnapshotVolumes, Snapshots};
use forkyard_store::{Batch, Durability, ProjectRecord, SandboxRecord, SnapshotRecord, Store};

use super::teardown::{Notice, Teardown};
use crate::launch::Launcher;
use crate::locks::{LockedSandbox, SandboxInfo, SandboxLocks};
use crate::state::advance;

/// Few enough that marking them holds up no other commit for long.
const SNAPSHOTS_AT_ONCE: usize = 100;

#[derive(Debug, new)]
pub struct Deleter {
    store: Store,
    operations: Operations,
    output: Arc<OutputDirectory>,
    snapshots: Arc<Snapshots>,
    snapshot_volumes: Arc<SnapshotVolumes>,
    drive_mounts: Arc<DriveMounts>,
    sandbox_locks: Arc<SandboxLocks>,
    launcher: Arc<Launcher>,
    teardown: Arc<Teardown>,
}

impl Deleter {
    /// Ends the session without a snapshot, and removes the sandbox with its sessions, commands and output.
    pub async fn delete(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        with_snapshots: bool,
    ) -> Result<SandboxInfo> {
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.sandbox_locks.lock_by_name(&project.id, &name).await?;
                this.delete_locked(&mut locked, with_snapshots).await?;
                Ok(locked.unlock())
            })
            .await
    }

    /// Until the last commit none of its own files is touched, so a failure or a crash amounts to a stop. Only
    /// a sandbox with too many records for one commit may by then have lost some commands and old snapshots.
    pub async fn delete_locked(&self, locked: &mut LockedSandbox, with_snapshots: bool) -> Result<()> {
        locked.require_unheld()?;
        let LockedSandbox { sandbox, session, .. } = locked;
        let unfinished = session.stopped().is_none();
        let mut batch = Batch::new();
        if unfinished {
            let notice = if session.drives.is_empty() { Notice::None } else { Notice::Given };
            let end = self.teardown.power_off(session, notice).await?;
            self.drive_mounts.flush_for_deletion(session).await?;
            batch = advance(sandbox, session, SessionEvent::Deleted(end))?;
        }
        fail_point("delete-after-halt");
        let sessions = self.store.sessions_of(&sandbox.id).await?;
        self.store.prune_sandbox(sandbox).await?;
        let (mut orphans, locks) =
            if with_snapshots { self.orphans_of(sandbox).await? } else { Default::default() };
        let record = |batch: Batch, orphan: &SnapshotRecord| match batch.put(orphan) {
            batch if orphan.deleted => batch.snapshot_deleted(Some(&sandbox.name), orphan),
            batch => batch,
        };
        // The one that it would resume from goes last.
        orphans
            .sort_by_key(|orphan| (Some(&orphan.id) == sandbox.current_snapshot.as_ref(), orphan.created_at));
        let (earlier, last) = orphans.split_at(orphans.len().saturating_sub(SNAPSHOTS_AT_ONCE));
        for orphans in earlier.chunks(SNAPSHOTS_AT_ONCE) {
            self.store.commit(orphans.iter().fold(Batch::new(), record), Durability::Process).await?;
        }
        let batch = last.iter().fold(batch, record).remove(sandbox);
        self.store
            .commit(batch.sandbox_changed(EventType::SandboxDeleted, sandbox), Durability::Disk)
            .await?;
        drop(locks);
        fail_point("delete-after-commit");

        if unfinished {
            self.teardown.release_all_but_disk(session).await;
        }
        // A stop may have left this to the background.
        self.launcher.delete_disk(&session.id).await;
        for orphan in orphans.iter().filter(|orphan| orphan.deleted) {
            self.snapshot_volumes.remove(&orphan.id).await;
        }
        for session in &sessions {
            log_failure(self.output.expire(&session.id).await);
        }
        let sources = sessions
            .into_iter()
            .filter_map(|session| session.source_snapshot)
            .chain(sandbox.current_snapshot.clone());
        log_failure(self.snapshots.collect_transient(&sandbox.project, sources).await);
        Ok(())
    }

    /// The sandbox's snapshots that are not pinned, locked and marked: as deleted, or as orphaned if
    /// another sandbox would resume from them.
    async fn orphans_of(&self, sandbox: &SandboxRecord) -> Result<(Vec<SnapshotRecord>, Vec<ExclusiveLock>)> {
        let ids = self.store.snapshots_of(&sandbox.id).await?.into_iter().map(|snapshot| snapshot.id);
        let (snapshots, locks) = self.snapshots.lock_all(&sandbox.project, ids).await?;
        let mut orphans = Vec::new();
        for mut snapshot in
            snapshots.into_iter().filter(|snapshot| snapshot.pins.is_empty() && !snapshot.deleted)
        {
            let needed = self.store.is_current_snapshot(&snapshot, Some(&sandbox.id)).await?;
            (snapshot.orphaned, snapshot.updated_at) = (needed, clock::now());
            if !needed {
                snapshot.mark_deleted(clock::now());
            }
            orphans.push(snapshot);
        }
        Ok((orphans, locks))
    }
}

//! Deleting a sandbox.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Project, SandboxRecord, SnapshotRecord};
use forkyard_wire::{EventType, SandboxReply, SandboxStatus};

use super::Owned;
use crate::error::{Result, log_failure};
use crate::events::Tell;
use crate::fail_point::fail_point;
use crate::locks::Exclusive;
use crate::{Control, clock};

/// Few enough that marking them holds up no other commit for long.
const SNAPSHOTS_AT_ONCE: usize = 100;

impl Control {
    /// Ends the session without a snapshot, and removes the sandbox with its sessions, commands and output.
    pub async fn delete(
        self: &Arc<Self>,
        project: Project,
        name: String,
        with_snapshots: bool,
    ) -> Result<SandboxReply> {
        self.to_the_end(move |control| async move {
            let mut owned = control.own_named(&project.id, &name).await?;
            control.delete_owned(&mut owned, with_snapshots).await?;
            Ok(control.config.reply(owned.sandbox, owned.session))
        })
        .await
    }

    /// Until the last commit none of its own files is touched, so a failure or a crash amounts to a stop. Only
    /// a sandbox with too many records for one commit may by then have lost some commands and old snapshots.
    pub(super) async fn delete_owned(
        self: &Arc<Self>,
        owned: &mut Owned,
        with_snapshots: bool,
    ) -> Result<()> {
        owned.require_unheld()?;
        let Owned { sandbox, session, .. } = owned;
        let unfinished = session.stopped.is_none();
        let mut batch = Batch::new();
        if unfinished {
            session.stopped = Some(self.power_off(session).await?);
            batch = batch.session_stopped(session).free_drives_of(&session.id);
            // In a cluster nothing else keeps what it wrote.
            match self.flush_drives(session).await {
                Err(error) if self.cluster.is_some() => return Err(error),
                flushed => drop(log_failure(flushed)),
            }
            sandbox.expires_at = None;
            sandbox.set_status(SandboxStatus::Stopped, clock::now());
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
            self.release_all_but_disk(session).await;
        }
        // A stop may have left this to the background.
        self.delete_disk(&session.id).await;
        for orphan in orphans.iter().filter(|orphan| orphan.deleted) {
            self.remove_snapshot_volume(&orphan.id).await;
        }
        for session in &sessions {
            log_failure(self.expire_output(&session.id).await);
        }
        let sources = sessions
            .into_iter()
            .filter_map(|session| session.source_snapshot)
            .chain(sandbox.current_snapshot.clone());
        log_failure(self.collect_transient(&sandbox.project, sources).await);
        Ok(())
    }

    /// The sandbox's snapshots that are not pinned, locked and marked: as deleted, or as orphaned if
    /// another sandbox would resume from them.
    async fn orphans_of(&self, sandbox: &SandboxRecord) -> Result<(Vec<SnapshotRecord>, Vec<Exclusive>)> {
        let ids = self.store.snapshots_of(&sandbox.id).await?.into_iter().map(|snapshot| snapshot.id);
        let (snapshots, locks) = self.own_snapshots(&sandbox.project, ids).await?;
        let mut orphans = Vec::new();
        for snapshot in snapshots.into_iter().filter(|snapshot| snapshot.pins.is_empty() && !snapshot.deleted)
        {
            let needed = self.store.is_current_snapshot(&snapshot, Some(&sandbox.id)).await?;
            orphans.push(SnapshotRecord {
                deleted: !needed,
                orphaned: needed,
                updated_at: clock::now(),
                ..snapshot
            });
        }
        Ok((orphans, locks))
    }
}

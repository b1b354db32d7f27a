//! Starting a stopped sandbox again, from its current snapshot or from an earlier one.

use std::slice;
use std::sync::Arc;

use forkyard_store::{Batch, Durability, Pin, Project, SandboxRecord, SessionRecord};
use forkyard_wire::{ApiError, Code, SandboxReply, SnapshotId, StopReason};

use super::Owned;
use super::boot::Reservation;
use crate::error::{During, Result, log_failure, refuse};
use crate::locks::Shared;
use crate::once::Ticket;
use crate::{Control, clock};

impl Control {
    /// Gives the running session, starting one if need be. A stop that is under way finishes first.
    pub async fn resume(self: &Arc<Self>, project: Project, name: String) -> Result<SandboxReply> {
        self.to_the_end(|control| async move {
            let mut owned = control.own_settled(&project.id, &name).await?;
            let resumed = owned.session.stopped.is_some();
            if resumed {
                owned.require_unheld()?;
                let Some(id) = &owned.sandbox.current_snapshot else {
                    // Programs match on "no snapshot available", which is Vercel's wording.
                    return refuse(
                        Code::NoSnapshot,
                        format!("Cannot resume '{name}': no snapshot available."),
                    );
                };
                control.require_resumable(&owned.sandbox, id).await?;
                control.place(&project, Some(id)).await?;
                let _in_use = control.snapshot_locks.shared(id.clone()).await;
                let room = control.reserve(slice::from_ref(&owned.sandbox)).await?;
                control.boot_owned(&mut owned, room).await?;
            }
            Ok(SandboxReply { resumed: Some(resumed), ..control.config.reply(owned.sandbox, owned.session) })
        })
        .await
    }

    /// Makes a snapshot current. A running sandbox is stopped as usual first, and then started from it.
    pub async fn rollback(
        self: &Arc<Self>,
        project: Project,
        name: String,
        to: SnapshotId,
    ) -> Result<SandboxReply> {
        self.to_the_end(|control| async move {
            let mut owned = control.own_settled(&project.id, &name).await?;
            owned.require_unheld()?;
            control.require_resumable(&owned.sandbox, &to).await?;
            let in_use = control.choose_snapshot(&mut owned, "snapshotId", to).await?;
            let chosen = Batch::new().put(&owned.sandbox).put(&owned.session);
            if owned.session.stopped.is_some() {
                control.store.commit(chosen, Durability::Disk).await?;
            } else {
                let ended = control.restart(&mut owned, chosen).await?;
                // Only now, since evicting waits for this lock.
                drop(in_use);
                control.tidy_after(&owned.sandbox, &ended).await;
            }
            Ok(control.config.reply(owned.sandbox, owned.session))
        })
        .await
    }

    /// Commits `chosen`, ends the session and starts another, or refuses with no effect. Gives the one that ended.
    async fn restart(self: &Arc<Self>, owned: &mut Owned, chosen: Batch) -> Result<SessionRecord> {
        // All is taken before the stop, so that no other start can have what that frees.
        let room = self.reserve(slice::from_ref(&owned.sandbox)).await?;
        let stop = async {
            self.store.commit(chosen, Durability::Disk).await?;
            self.end_session(owned, StopReason::Requested, None).await
        };
        if let Err(error) = stop.await {
            log_failure(self.store.commit(room.charged, Durability::Process).await.during("undo a start"));
            return Err(error);
        }
        let (stopped, ended) = (owned.sandbox.clone(), owned.session.clone());
        if let Err(error) = self.boot_owned(owned, room).await {
            // The files are rolled back all the same. The next use resumes it, or is told why it cannot.
            tracing::warn!("'{}' stays stopped after its rollback: {error}", stopped.name);
            owned.sandbox = stopped;
        }
        Ok(ended)
    }

    /// Makes a snapshot the sandbox's current one, and keeps it from being deleted until that is recorded.
    pub(super) async fn choose_snapshot(
        &self,
        owned: &mut Owned,
        field: &str,
        id: SnapshotId,
    ) -> Result<Shared> {
        let Owned { sandbox, session, .. } = owned;
        let in_use = self.snapshot_locks.shared(id.clone()).await;
        let snapshot = self.snapshot_record(&sandbox.project, &id).await?;
        if !snapshot.is_usable(clock::for_expiry()) {
            // Not a 410, on which `getOrCreate` would delete the sandbox.
            return Err(ApiError::invalid(field, "the snapshot was deleted or has expired").into());
        }
        (sandbox.machine, sandbox.current_snapshot) = (snapshot.machine, Some(id));
        sandbox.updated_at = clock::now();
        session.superseded = session.stopped.is_none();
        Ok(in_use)
    }

    /// A held snapshot's own sandbox cannot carry on from it. Its forks can.
    async fn require_resumable(&self, sandbox: &SandboxRecord, id: &SnapshotId) -> Result<()> {
        let snapshot = self.snapshot_record(&sandbox.project, id).await?;
        if snapshot.sandbox == sandbox.id && snapshot.pins.contains(&Pin::Hold) {
            return refuse(
                Code::Held,
                format_args!("The snapshot {id} is held. Fork it, or release it first."),
            );
        }
        Ok(())
    }

    /// The caller shares the lock of the sandbox's current snapshot.
    async fn boot_owned(self: &Arc<Self>, owned: &mut Owned, room: Reservation<'_>) -> Result<()> {
        let sandboxes = slice::from_mut(&mut owned.sandbox);
        owned.session = self.boot(sandboxes, None, &Ticket::default(), Batch::new(), room).await?.remove(0);
        Ok(())
    }
}

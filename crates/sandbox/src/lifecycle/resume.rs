//! Starting a stopped sandbox again, from its current snapshot or from an earlier one.

use std::slice;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Error, Operations, Records, Result, SharedLock, clock, log_failure, refuse};
use forkyard_model::{ApiError, Code, SnapshotId, StopReason, check};
use forkyard_storage::Snapshots;
use forkyard_store::{Batch, Durability, Pin, ProjectRecord, SandboxRecord, SessionRecord, Store};
use forkyard_tenancy::PendingReceipt;

use super::boot::Booter;
use super::end::SessionEnder;
use super::reserve::{Reservation, Reserver};
use super::teardown::Notice;
use crate::access::GuestAccess;
use crate::locks::{LockedSandbox, SandboxInfo};
use crate::placement::Placement;

#[derive(Debug, new)]
pub struct Resumer {
    store: Store,
    operations: Operations,
    placement: Arc<dyn Placement>,
    snapshots: Arc<Snapshots>,
    reserver: Arc<Reserver>,
    booter: Arc<Booter>,
    ender: Arc<SessionEnder>,
    access: Arc<GuestAccess>,
}

impl Resumer {
    /// Gives the running session, awake, and whether this call started it. A stop that is under way finishes first.
    /// `memory` is whether to restore the snapshot's: by default, if it has any.
    pub async fn resume(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        memory: Option<bool>,
    ) -> Result<(SandboxInfo, bool)> {
        self.resume_if(project, name, memory, |_| true).await
    }

    /// The same, unless the sandbox no longer `qualifies` once it is locked.
    pub(crate) async fn resume_if(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        memory: Option<bool>,
        qualifies: impl FnOnce(&SandboxRecord) -> bool + Send + 'static,
    ) -> Result<(SandboxInfo, bool)> {
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.ender.lock_settled(&project.id, &name).await?;
                if !qualifies(&locked.sandbox) {
                    return refuse(Code::SandboxStopped, "The sandbox has stopped.");
                }
                if locked.session.stopped().is_none() {
                    this.access.wake_locked(&mut locked).await?;
                    return Ok((locked.unlock(), false));
                }
                locked.require_unheld()?;
                let Some(id) = &locked.sandbox.current_snapshot else {
                    // Programs match on "no snapshot available", which is Vercel's wording.
                    return refuse(
                        Code::NoSnapshot,
                        format!("Cannot resume '{name}': no snapshot available."),
                    );
                };
                this.require_resumable(&locked.sandbox, id).await?;
                this.placement.place(&project, Some(id)).await?;
                let _in_use = this.snapshots.share(id).await;
                let room = this.reserver.reserve(slice::from_ref(&locked.sandbox), memory).await?;
                this.boot_locked(&mut locked, room).await?;
                Ok((locked.unlock(), true))
            })
            .await
    }

    /// Makes a snapshot current. A running sandbox is stopped as usual first, and then started from it.
    pub async fn rollback(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        to: SnapshotId,
        memory: Option<bool>,
    ) -> Result<SandboxInfo> {
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.ender.lock_settled(&project.id, &name).await?;
                locked.require_unheld()?;
                this.require_resumable(&locked.sandbox, &to).await?;
                let in_use = this.choose_snapshot(&mut locked, "snapshotId", to).await?;
                let chosen = Batch::new().put(&locked.sandbox).put(&locked.session);
                if locked.session.stopped().is_some() {
                    check::require(
                        memory.is_none(),
                        "__memory",
                        "the sandbox is stopped, so say that when you resume it",
                    )?;
                    this.store.commit(chosen, Durability::Disk).await?;
                } else {
                    let (ended, started) = this.restart(&mut locked, chosen, memory).await?;
                    // Only now, since evicting waits for this lock.
                    drop(in_use);
                    this.ender.tidy_after(&locked.sandbox, &ended).await;
                    match started {
                        Err(Error::Refused(refusal)) if refusal.code == Code::MemoryNotRestored => {
                            return Err(refusal.into());
                        }
                        // The files are rolled back all the same. The next use resumes it, or is told why it cannot.
                        Err(error) => tracing::warn!("'{name}' stays stopped after its rollback: {error}"),
                        Ok(()) => {}
                    }
                }
                Ok(locked.unlock())
            })
            .await
    }

    /// Commits `chosen`, ends the session and starts another, or refuses with no effect. Gives the one that ended,
    /// and whether the other started.
    async fn restart(
        &self,
        locked: &mut LockedSandbox,
        chosen: Batch,
        memory: Option<bool>,
    ) -> Result<(SessionRecord, Result<()>)> {
        // All is taken before the stop, so that no other start can have what that frees.
        let room = self.reserver.reserve(slice::from_ref(&locked.sandbox), memory).await?;
        let stop = async {
            self.store.commit(chosen, Durability::Disk).await?;
            self.ender.end_session(locked, StopReason::Requested, None, Notice::Given).await
        };
        if let Err(error) = stop.await {
            log_failure(self.store.commit(room.charged, Durability::Process).await.during("undo a start"));
            return Err(error);
        }
        let (stopped, ended) = (locked.sandbox.clone(), locked.session.clone());
        let started = self.boot_locked(locked, room).await;
        Ok((ended, started.inspect_err(|_| locked.sandbox = stopped)))
    }

    /// Makes a snapshot the sandbox's current one, and keeps it from being deleted until that is recorded.
    pub async fn choose_snapshot(
        &self,
        locked: &mut LockedSandbox,
        field: &str,
        id: SnapshotId,
    ) -> Result<SharedLock> {
        let LockedSandbox { sandbox, session, .. } = locked;
        let in_use = self.snapshots.share(&id).await;
        let snapshot = self.store.snapshot_record(&sandbox.project, &id).await?;
        if !snapshot.is_usable(clock::for_expiry()) {
            // Not a 410, on which `getOrCreate` would delete the sandbox.
            return Err(ApiError::invalid(field, "the snapshot was deleted or has expired").into());
        }
        (sandbox.machine, sandbox.current_snapshot) = (snapshot.machine, Some(id));
        sandbox.updated_at = clock::now();
        session.superseded = session.stopped().is_none();
        Ok(in_use)
    }

    /// A held snapshot's own sandbox cannot carry on from it. Its forks can.
    async fn require_resumable(&self, sandbox: &SandboxRecord, id: &SnapshotId) -> Result<()> {
        let snapshot = self.store.snapshot_record(&sandbox.project, id).await?;
        if snapshot.sandbox == sandbox.id && snapshot.pins.contains(&Pin::Hold) {
            return refuse(
                Code::Held,
                format_args!("The snapshot {id} is held. Fork it, or release it first."),
            );
        }
        Ok(())
    }

    /// The caller shares the lock of the sandbox's current snapshot.
    async fn boot_locked(&self, locked: &mut LockedSandbox, room: Reservation) -> Result<()> {
        let sandboxes = slice::from_mut(&mut locked.sandbox);
        locked.session = self
            .booter
            .boot(sandboxes, None, &PendingReceipt::default(), Batch::new(), room)
            .await?
            .remove(0);
        Ok(())
    }
}

//! Pausing a sandbox, when asked or when it is idle. [Any call](crate::GuestAccess) wakes it.
//!
//! The record decides: a new server freezes or thaws each slot to match it.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Operations, Result, clock, fail_point, log_failure, refuse};
use forkyard_model::{Code, SessionEvent};
use forkyard_runtime::{Guest, Guests, KeeperClient, driver_of};
use forkyard_store::{Durability, ProjectRecord, Store};
use tokio::time::timeout;

use crate::locks::{LockedSandbox, SandboxInfo, SandboxLocks};
use crate::state::advance;

/// How long a pause waits for the calls that are under way.
const CALLS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, new)]
pub struct Pauser {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    guests: Arc<Guests>,
    sandbox_locks: Arc<SandboxLocks>,
    swaps: bool,
    /// One sandbox goes to swap at a time, which leaves the keeper and the disk to others.
    #[new(default)]
    swapping: tokio::sync::Mutex<()>,
}

impl Pauser {
    /// Repeating it gives the same answer.
    pub async fn pause(self: &Arc<Self>, project: ProjectRecord, name: String) -> Result<SandboxInfo> {
        self.operations.run(self, |this| async move {
            let mut locked = this.sandbox_locks.lock_by_name(&project.id, &name).await?;
            let guest = this.guests.running(&project, &locked.session.id).await?;
            if guest.usage.is_paused() {
                return Ok(locked.unlock());
            }
            if timeout(CALLS_TIMEOUT, guest.usage.begin_pause()).await.is_err() {
                this.guests.end_pause(&guest);
                return refuse(Code::Conflict, format_args!("'{name}' was not paused, since a file transfer or another call is still under way."));
            }
            this.freeze(&mut locked, guest).await.map(|()| locked.unlock())
        }).await
    }

    /// Runs until the agent goes.
    pub async fn pause_when_idle(self: Arc<Self>, guest: Arc<Guest>) {
        let mut passed = guest.link.transfer();
        while guest.agent.closed().run_until_cancelled(guest.usage.next_idle_check()).await.is_some() {
            // An answer that came to a frozen guest would not wake it, so a silent connection counts too.
            let before = std::mem::replace(&mut passed, guest.link.transfer());
            if (before.ingress, before.egress) != (passed.ingress, passed.egress)
                || !guest.link.open_connections().is_empty()
            {
                guest.usage.note_traffic();
            }
            if guest.usage.is_idle() && guest.is_running() {
                log_failure(self.operations.track(self.pause_if_idle(&guest)).await);
            }
        }
    }

    async fn pause_if_idle(self: &Arc<Self>, guest: &Arc<Guest>) -> Result<()> {
        match self.sandbox_locks.lock_guest(guest).await? {
            Some(mut locked) if guest.is_running() && guest.usage.begin_idle_pause() => {
                self.freeze(&mut locked, Arc::clone(guest)).await
            }
            _ => Ok(()),
        }
    }

    /// No call can begin by now. After a failure the guest runs on.
    async fn freeze(
        self: &Arc<Self>,
        LockedSandbox { sandbox, session, .. }: &mut LockedSandbox,
        guest: Arc<Guest>,
    ) -> Result<()> {
        let slot = self.keeper.slot(guest.slot);
        let freeze = async {
            // A snapshot could not ask for this later.
            driver_of(guest.engine).flush(&guest.agent).await?;
            slot.pause().await?;
            fail_point("pause-before-commit");
            let paused = advance(sandbox, session, SessionEvent::Paused { at: clock::now() })?;
            Ok(self.store.commit(paused, Durability::Process).await?)
        };
        if let Err(error) = freeze.await {
            log_failure(slot.wake().await);
            self.guests.end_pause(&guest);
            return Err(error);
        }
        fail_point("pause-after-commit");
        guest.journal.transfer.save(guest.link.transfer()).await;
        if self.swaps {
            tokio::spawn(Arc::clone(self).swap_out(guest));
        }
        Ok(())
    }

    async fn swap_out(self: Arc<Self>, guest: Arc<Guest>) {
        let _turn = self.swapping.lock().await;
        if guest.usage.is_paused() && guest.is_running() {
            log_failure(self.keeper.slot(guest.slot).swap_out().await);
        }
    }
}

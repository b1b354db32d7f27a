//! The one way from a caller to a running guest's agent. It wakes the guest, and counts as use.

use std::ops::Deref;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Operations, Result, clock, fail_point, log_failure};
use forkyard_model::{SessionEvent, SessionId};
use forkyard_runtime::{Guest, Guests, KeeperClient, UseGuard, stopping};
use forkyard_store::{Durability, ProjectRecord, Store};

use crate::locks::{LockedSandbox, SandboxLocks};
use crate::state::advance;

/// A guest that is awake, and stays so until this is dropped. Its holder must not wait for its sandbox's lock.
#[derive(Debug)]
pub struct AwakeGuest {
    guest: Arc<Guest>,
    _call: UseGuard,
}

impl Deref for AwakeGuest {
    type Target = Arc<Guest>;

    fn deref(&self) -> &Arc<Guest> {
        &self.guest
    }
}

#[derive(Debug, new)]
pub struct GuestAccess {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    guests: Arc<Guests>,
    sandbox_locks: Arc<SandboxLocks>,
}

impl GuestAccess {
    pub async fn acquire(
        self: &Arc<Self>,
        project: &ProjectRecord,
        session: &SessionId,
    ) -> Result<AwakeGuest> {
        self.wake(self.guests.running(project, session).await?).await
    }

    pub async fn wake(self: &Arc<Self>, guest: Arc<Guest>) -> Result<AwakeGuest> {
        if let Some(_call) = guest.usage.call() {
            return Ok(AwakeGuest { guest, _call });
        }
        let wake = |this: Arc<Self>| async move {
            let mut locked = this.sandbox_locks.lock_guest(&guest).await?;
            if let Some(locked) = &mut locked {
                this.wake_locked(locked).await?;
            }
            match guest.usage.call().filter(|_| guest.is_running()) {
                Some(_call) => Ok(AwakeGuest { guest, _call }),
                None => Err(stopping(guest.stop.get().copied()).into()),
            }
        };
        self.operations.run(self, wake).await
    }

    /// Does nothing unless the session is paused.
    pub async fn wake_locked(
        &self,
        LockedSandbox { sandbox, session, .. }: &mut LockedSandbox,
    ) -> Result<()> {
        let guest =
            self.guests.get(&session.id).filter(|guest| guest.is_running() && guest.usage.is_paused());
        let Some(guest) = guest else { return Ok(()) };
        self.keeper.slot(guest.slot).wake().await?;
        self.guests.end_pause(&guest);
        fail_point("wake-before-commit");
        let woken = advance(sandbox, session, SessionEvent::Woken { at: clock::now() })?;
        // A database that cannot be written must not keep anyone from their files.
        log_failure(self.store.commit(woken, Durability::Process).await.during("record a wake"));
        Ok(())
    }
}

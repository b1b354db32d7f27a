//! The guests that this server has, from their boot until their stop is on record.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Records, Result, lock, log_failure, refuse};
use forkyard_model::{Code, Engine, SessionId, StopReason};
use forkyard_protocol::Slot;
use forkyard_protocol::sharing::Resource;
use forkyard_store::{Act, ProjectRecord, Store};

use super::state::{Guest, stopping};
use crate::engine::driver_of;
use crate::host::ThisHost;
use crate::keeper::KeeperClient;

/// The most that a crash can lose. Counts that have been shown are saved already.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, new)]
pub struct Guests {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    #[new(default)]
    by_session: Mutex<HashMap<SessionId, Arc<Guest>>>,
    /// Holds every guest that is awake, so that frequent rounds need not visit those that are paused.
    #[new(default)]
    maybe_awake: Mutex<HashSet<SessionId>>,
}

impl Guests {
    pub fn get(&self, id: &SessionId) -> Option<Arc<Guest>> {
        lock(&self.by_session).get(id).cloned()
    }

    /// The project's session if it runs, or else the refusal that its state calls for. It may be paused.
    pub async fn running(&self, project: &ProjectRecord, id: &SessionId) -> Result<Arc<Guest>> {
        if let Some(guest) = self.get(id).filter(|guest| guest.project == project.id && guest.is_running()) {
            return Ok(guest);
        }
        let session = self.store.session_record(project, id).await?;
        self.host.require_here(&session)?;
        let reason = session.stop().map(|stop| stop.reason);
        if session.stopped().is_none() {
            return Err(stopping(reason).into());
        }
        let why = match reason {
            Some(StopReason::Timeout) => " at its timeout",
            Some(StopReason::Exited) => " because its processes died",
            Some(StopReason::Memory) => " for want of memory",
            _ => "",
        };
        refuse(Code::SandboxStopped, format_args!("The sandbox has stopped{why}."))
    }

    /// For calls that come with no project: the session if it is running. Another node's sends the request there.
    pub async fn if_running(&self, id: &SessionId) -> Result<Option<Arc<Guest>>> {
        let guest = self.get(id);
        if guest.is_none() {
            self.store.get(id).await?.iter().try_for_each(|session| self.host.require_here(session))?;
        }
        Ok(guest.filter(|guest| guest.is_running()))
    }

    pub fn all(&self) -> Vec<Arc<Guest>> {
        lock(&self.by_session).values().cloned().collect()
    }

    /// Those that are not paused, and so can have changed.
    pub fn awake(&self) -> Vec<Arc<Guest>> {
        let (by_session, mut awake) = (lock(&self.by_session), Vec::new());
        lock(&self.maybe_awake).retain(|id| {
            let guest = by_session.get(id).filter(|guest| !guest.usage.is_paused());
            awake.extend(guest.cloned());
            guest.is_some()
        });
        awake
    }

    /// Lets calls begin again. The guest's slot must be thawed.
    pub fn end_pause(&self, guest: &Guest) {
        let mut maybe_awake = lock(&self.maybe_awake);
        maybe_awake.insert(guest.id.clone());
        guest.usage.end_pause();
    }

    pub fn count(&self) -> usize {
        lock(&self.by_session).len()
    }

    pub fn insert(&self, guest: Arc<Guest>) {
        let mut by_session = lock(&self.by_session);
        lock(&self.maybe_awake).insert(guest.id.clone());
        by_session.insert(guest.id.clone(), guest);
    }

    pub fn remove(&self, id: &SessionId) {
        lock(&self.by_session).remove(id);
    }

    /// Has the session's guest, if it has one, hand its writes to the host. One that is paused has done so.
    pub async fn flush(&self, session: &SessionId) -> Result<()> {
        match self.get(session).and_then(|guest| Some((guest.usage.chore()?, guest))) {
            Some((_awake, guest)) => driver_of(guest.engine).flush(&guest.agent).await,
            None => Ok(()),
        }
    }

    /// Why a session's agent went away unasked. The slot must not have been halted yet.
    pub async fn cause_of_death(&self, engine: Engine, slot: Slot) -> StopReason {
        if let Some(eviction) = log_failure(self.keeper.eviction(slot).await).flatten() {
            let guest = lock(&self.by_session).values().find(|guest| guest.slot == slot).cloned();
            if let Some(guest) = guest {
                self.store.note(&guest.id, Act::Eviction(eviction)).await;
            }
            return if eviction.resource == Resource::Memory {
                StopReason::Memory
            } else {
                StopReason::Exited
            };
        }
        let starved = driver_of(engine).died_at_memory_limit(&self.keeper, slot).await;
        if starved { StopReason::Memory } else { StopReason::Exited }
    }

    /// Saves the network byte counts of every running session.
    pub async fn save_transfers(&self) {
        for guest in self.awake() {
            guest.journal.transfer.save(guest.link.transfer()).await;
        }
    }

    pub async fn keep_saving_transfers(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            self.save_transfers().await;
        }
    }
}

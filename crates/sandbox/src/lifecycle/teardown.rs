//! Halting a guest, and freeing what its session held.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Operations, Result, clock, log_failure};
use forkyard_model::{NetworkTransfer, SessionEnd, SessionId, StopReason};
use forkyard_runtime::{Guest, Guests, KeeperClient, Slots, driver_of, read_transfer};
use forkyard_storage::{DriveMounts, OutputDirectory};
use forkyard_store::SessionRecord;

use crate::launch::Launcher;
use crate::services::task::terminate;

/// How long a stop waits for commands that are just being started.
const GATE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a guest may finish its writing before it is halted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Its services are asked to end, for which it is woken if need be.
    Given,
    /// Its files are to stay as they are, or are not kept.
    None,
}

#[derive(Debug, new)]
pub struct Teardown {
    keeper: Arc<KeeperClient>,
    operations: Operations,
    slots: Arc<Slots>,
    guests: Arc<Guests>,
    output: Arc<OutputDirectory>,
    drive_mounts: Arc<DriveMounts>,
    launcher: Arc<Launcher>,
}

impl Teardown {
    /// Kills the session's processes, closes its connections, and lets its commands record their ends.
    pub async fn power_off(&self, session: &SessionRecord, notice: Notice) -> Result<SessionEnd> {
        let guest = self.guests.get(&session.id);
        if let Some(guest) = &guest {
            guest.stop.get_or_init(|| session.stop().map_or(StopReason::Requested, |stop| stop.reason));
            let _ = tokio::time::timeout(GATE_TIMEOUT, guest.gate.write()).await;
            if session.saved_as.is_none() {
                if notice == Notice::Given {
                    log_failure(self.end_services(guest).await);
                }
                // One that will not flush loses its own writes, and is stopped all the same.
                log_failure(self.guests.flush(&guest.id).await);
            }
        }
        let usage = self.keeper.halt(session.slot).await?;
        let mut counted = read_transfer(&self.output.transfer_path(&session.id));
        if let Some(guest) = &guest {
            guest.link.close().await;
            guest.journal.close().await;
            counted = guest.link.transfer();
            drop(guest.gate.write().await);
            guest.followers.close();
            guest.followers.wait().await;
        }
        let cpu_ms = usage.cpu_ms.saturating_sub(session.idle_cpu_ms);
        let transfer = NetworkTransfer { ingress: counted.ingress, egress: counted.egress };
        Ok(SessionEnd { at: clock::now(), cpu_ms, transfer, snapshot: None })
    }

    async fn end_services(&self, guest: &Guest) -> Result<()> {
        let services = guest.commands.service_runs();
        if guest.usage.is_paused() && (!services.is_empty() || driver_of(guest.engine).has_own_kernel()) {
            self.keeper.slot(guest.slot).wake().await?;
            self.guests.end_pause(guest);
        }
        terminate(guest, &services).await;
        Ok(())
    }

    /// Undoes a boot, and gives its id. One that will not halt keeps its slot and drives until the next start-up.
    pub async fn abandon<'a>(&self, session: &'a SessionRecord) -> Option<&'a SessionId> {
        log_failure(self.power_off(session, Notice::None).await)?;
        self.discard(session).await;
        Some(&session.id)
    }

    /// Frees what a session held. It must be powered off, and on record as stopped or not at all.
    pub async fn discard(&self, session: &SessionRecord) {
        self.release_all_but_disk(session).await;
        self.launcher.delete_disk(&session.id).await;
    }

    pub async fn release_all_but_disk(&self, session: &SessionRecord) {
        self.guests.remove(&session.id);
        self.drive_mounts.release(session).await;
        self.slots.give_back(session.slot);
    }

    /// For a disk that is all in a snapshot. Deleting takes as long as it has cached files, so nobody waits.
    pub fn delete_disk_in_background(&self, session: &SessionRecord) {
        let (launcher, session) = (Arc::clone(&self.launcher), session.id.clone());
        self.operations.spawn(async move { launcher.delete_disk(&session).await });
    }
}

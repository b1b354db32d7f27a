//! Every unfinished session has one task that sees it to its end.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Operations, clock, log_failure};
use forkyard_model::StopReason;
use forkyard_runtime::Guest;
use forkyard_store::{SandboxSettings, SessionRecord};

use super::end::SessionEnder;
use super::pause::Pauser;

use crate::services::runner::ServiceRunner;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Deadlines are by the wall clock, which a suspended host or a time step moves away from timers.
const LONGEST_SLEEP: u64 = 60_000;
/// For the deadlines to be moved after the clock was set.
const STEP_PAUSE: u64 = 1000;

#[derive(Debug, new)]
pub struct Supervisor {
    operations: Operations,
    ender: Arc<SessionEnder>,
    pauser: Arc<Pauser>,
    services: Arc<ServiceRunner>,
}

impl Supervisor {
    /// Starts what goes on in a guest unasked, once its session is on record.  It goes on if this is dropped.
    pub async fn begin(&self, settings: &SandboxSettings, guest: &Arc<Guest>) {
        guest.usage.set_idle_pause(settings.idle_pause);
        tokio::spawn(Arc::clone(&self.pauser).pause_when_idle(Arc::clone(guest)));
        self.services.apply(guest, &settings.services).await;
    }

    /// Stops the session at its deadline or when its agent dies, and retries a stop that failed.
    pub fn supervise(self: &Arc<Self>, session: SessionRecord, guest: Option<Arc<Guest>>) {
        let this = Arc::clone(self);
        tokio::spawn(async move {
            loop {
                if let Some(guest) = guest.as_ref().filter(|guest| guest.is_running()) {
                    guest.agent.closed().run_until_cancelled(deadline(guest)).await;
                }
                let stop = this.ender.stop_if(&session, |session| reason_to_stop(session, guest.as_deref()));
                match log_failure(this.operations.track(stop).await) {
                    Some(true) => return,
                    Some(false) => {}
                    None => tokio::time::sleep(RETRY_AFTER).await,
                }
            }
        });
    }
}

/// Why the session should stop now, if it should. An extension may have come since the timer fired.
pub fn reason_to_stop(session: &SessionRecord, guest: Option<&Guest>) -> Option<StopReason> {
    match guest {
        Some(guest) if guest.is_running() => (session.deadline() <= clock::now()
            && clock::pending_step().is_none())
        .then_some(StopReason::Timeout),
        // A stop that could not be recorded is remembered in memory.
        Some(guest) => Some(guest.stop.get().copied().unwrap_or(StopReason::Exited)),
        None => Some(StopReason::Exited),
    }
}

async fn deadline(guest: &Guest) {
    loop {
        let left = match guest.deadline().saturating_sub(clock::now()) {
            0 if clock::pending_step().is_some() => STEP_PAUSE,
            0 => return,
            left => left,
        };
        tokio::time::sleep(Duration::from_millis(left.min(LONGEST_SLEEP))).await;
    }
}

//! Every unfinished session has one task that sees it to its end.

use std::sync::Arc;
use std::time::Duration;

use forkyard_store::SessionRecord;
use forkyard_wire::StopReason;

use crate::error::log_failure;
use crate::live::Live;
use crate::{Control, clock};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Deadlines are by the wall clock, which a suspended host or a time step moves away from timers.
const LONGEST_SLEEP: u64 = 60_000;
/// For the deadlines to be moved after the clock was set.
const STEP_PAUSE: u64 = 1000;

impl Control {
    /// Stops the session at its deadline or when its agent dies, and retries a stop that failed.
    pub(super) fn supervise(self: &Arc<Self>, session: SessionRecord, live: Option<Arc<Live>>) {
        let control = Arc::clone(self);
        tokio::spawn(async move {
            loop {
                if let Some(live) = live.as_ref().filter(|live| live.is_running()) {
                    live.agent.closed().run_until_cancelled(deadline(live)).await;
                }
                let stop = control.stop_if(&session, |session| due(session, live.as_deref()));
                match log_failure(control.operations.track_future(stop).await) {
                    Some(true) => return,
                    Some(false) => {}
                    None => tokio::time::sleep(RETRY_AFTER).await,
                }
            }
        });
    }
}

/// Why the session should stop now, if it should. An extension may have come since the timer fired.
pub(super) fn due(session: &SessionRecord, live: Option<&Live>) -> Option<StopReason> {
    match live {
        Some(live) if live.is_running() => (session.deadline() <= clock::now()
            && clock::pending_step().is_none())
        .then_some(StopReason::Timeout),
        // A stop that could not be recorded is remembered in memory.
        Some(live) => Some(live.stop.get().copied().unwrap_or(StopReason::Exited)),
        None => Some(StopReason::Exited),
    }
}

async fn deadline(live: &Live) {
    loop {
        let left = match live.deadline().saturating_sub(clock::now()) {
            0 if clock::pending_step().is_some() => STEP_PAUSE,
            0 => return,
            left => left,
        };
        tokio::time::sleep(Duration::from_millis(left.min(LONGEST_SLEEP))).await;
    }
}

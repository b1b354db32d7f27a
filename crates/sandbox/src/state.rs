//! The one place where a session's state changes, and its sandbox's status with it.

use forkyard_common::{During, Result, WithEvents};
use forkyard_model::{
    CreationMethod, EventType, KeepDisk, SandboxStatus, SessionEvent, SessionState, StopIntent, StopReason,
    transition,
};
use forkyard_storage::{DEFAULT_SNAPSHOT_LIFETIME, snapshot_lifetime};
use forkyard_store::{Batch, SandboxRecord, SandboxSettings, SessionRecord};

/// Applies an event to a session and its sandbox, and gives the batch that stores both and tells of the change.
/// The caller holds the sandbox's lock. An event that is refused, or that changes nothing, alters neither record.
pub fn advance(
    sandbox: &mut SandboxRecord,
    session: &mut SessionRecord,
    event: SessionEvent,
) -> Result<Batch> {
    // A deletion removes both records in the same commit, which has to fit on a full disk.
    let (at, is_kept) = (event.time(), !matches!(event, SessionEvent::Deleted(_)));
    let next = transition(&session.state, event).during("change a session's state")?;
    if next == session.state {
        return Ok(Batch::new());
    }
    let is_start = std::mem::replace(&mut session.state, next) == SessionState::Starting;
    (session.updated_at, sandbox.paused_at) = (at, session.state.paused_at());

    let (status, events) = match &session.state {
        // Vercel's clients must see no change.
        SessionState::Paused { .. } | SessionState::Running if !is_start => {
            let kind =
                if sandbox.paused_at.is_some() { EventType::SessionPaused } else { EventType::SessionWoken };
            return Ok(Batch::new().put(sandbox).put(session).session_changed(kind, session));
        }
        SessionState::Starting | SessionState::Running | SessionState::Paused { .. } => {
            session.started_at = at;
            sandbox.machine = session.machine.clone();
            sandbox.settings.engine = session.engine;
            sandbox.current_session = session.id.clone();
            (SandboxStatus::Running, Batch::new().session_started(session))
        }
        SessionState::Stopping(_) => (SandboxStatus::Stopping, Batch::new()),
        SessionState::Stopped { end, .. } => {
            if is_kept {
                sandbox.totals.cpu_ms += end.cpu_ms;
                sandbox.totals.ingress_bytes += end.transfer.ingress;
                sandbox.totals.egress_bytes += end.transfer.egress;
                sandbox.totals.duration_ms += at.saturating_sub(session.started_at);
            }
            (SandboxStatus::Stopped, Batch::new().free_drives_of(&session.id).session_stopped(session))
        }
    };
    (sandbox.status, sandbox.status_updated_at, sandbox.updated_at) = (status, at, at);
    sandbox.expires_at = (status == SandboxStatus::Running).then(|| session.deadline());
    Ok(if is_kept { Batch::new().put(sandbox).put(session).and(events) } else { events })
}

/// What a stop is to do. `keep` is the caller's wish, without which only a persistent sandbox keeps its disk.
pub fn stop_intent(
    settings: &SandboxSettings,
    reason: StopReason,
    keep: Option<KeepDisk>,
    now: u64,
) -> StopIntent {
    let automatic = settings.persistent.then(|| KeepDisk {
        method: CreationMethod::Automatic,
        lifetime: snapshot_lifetime(settings).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME),
    });
    StopIntent { reason, requested_at: now, keep: keep.or(automatic) }
}

/// Whether the snapshot of a session's end becomes the one that its sandbox resumes from.
pub fn becomes_current(session: &SessionRecord, method: CreationMethod) -> bool {
    !session.superseded || method == CreationMethod::Manual
}

#[cfg(test)]
mod tests;

//! Deciding how a command ended.

use forkyard_common::clock;
use forkyard_model::{EndReason, StopReason};
use forkyard_protocol::log::{End, ProcessStatus};
use forkyard_store::{CommandRecord, Ending};

const SIGKILL: u8 = 9;
/// What a shell exits with when its child was killed, and what we report for a killed command.
const KILLED: u8 = 128 + SIGKILL;

/// The end of a command that its agent saw out.
pub fn reported(end: End) -> Ending {
    let (exit_code, signal) = match end.status {
        ProcessStatus::Exited(code) => (code, None),
        ProcessStatus::Signalled(signal) => (signal.saturating_add(128), Some(signal)),
    };
    let reason = match (exit_code, signal) {
        (KILLED, _) if end.timed_out => EndReason::CommandTimeout,
        (KILLED, _) if end.memory_kills > 0 => EndReason::Memory,
        (_, Some(_)) => EndReason::Signal,
        (_, None) => EndReason::Exit,
    };
    // Capped so that a lying agent cannot send a number that a client fails to parse.
    Ending { reason, exit_code, signal, duration_ms: end.duration_ms.min(u32::MAX.into()) }
}

/// The end of a command whose agent went away first, with the session's reason if it has one.
pub fn cut_short(command: &CommandRecord, session: Option<StopReason>) -> Ending {
    let (reason, signal) = match session {
        Some(StopReason::Timeout) => (EndReason::SessionTimeout, Some(SIGKILL)),
        Some(StopReason::Requested | StopReason::Snapshot) => (EndReason::SessionStopped, Some(SIGKILL)),
        Some(StopReason::Memory) => (EndReason::Memory, Some(SIGKILL)),
        Some(StopReason::Exited) | None => (EndReason::Lost, None),
    };
    Ending { reason, exit_code: KILLED, signal, duration_ms: clock::now().saturating_sub(command.started_at) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(status: ProcessStatus, timed_out: bool, memory_kills: u32) -> EndReason {
        reported(End { status, timed_out, memory_kills, refused_forks: None, duration_ms: 0 }).reason
    }

    #[test]
    fn memory_is_blamed_only_for_a_death_that_it_explains() {
        assert_eq!(reason(ProcessStatus::Signalled(9), false, 1), EndReason::Memory);
        assert_eq!(reason(ProcessStatus::Exited(137), false, 1), EndReason::Memory);
        assert_eq!(reason(ProcessStatus::Exited(1), false, 1), EndReason::Exit);
        assert_eq!(reason(ProcessStatus::Signalled(15), false, 1), EndReason::Signal);
        assert_eq!(reason(ProcessStatus::Exited(137), false, 0), EndReason::Exit);
    }

    #[test]
    fn a_command_that_exits_just_as_its_timeout_fires_has_exited() {
        assert_eq!(reason(ProcessStatus::Exited(0), true, 0), EndReason::Exit);
        assert_eq!(reason(ProcessStatus::Signalled(9), true, 1), EndReason::CommandTimeout);
    }
}

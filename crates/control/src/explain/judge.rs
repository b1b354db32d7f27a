//! Deciding the cause. A limit is blamed only on evidence from the command's own run.

use forkyard_store::{Act, Ending, Found};
use forkyard_wire::Confidence::{self, Certain, Likely, Possible};
use forkyard_wire::{EndReason, FailureCause as Cause, Protocol, StopReason};

use super::case::{Case, LostSnapshot, Run};

/// An event is taken to explain a failure that follows it within this many milliseconds.
pub const SOON: u64 = 30_000;
/// `SIGHUP`, `SIGINT`, `SIGQUIT` and `SIGTERM`, which a program may catch and then exit as it likes.
const REQUESTS_TO_END: [u8; 4] = [1, 2, 3, 15];

pub type Finding = (Cause, Confidence);

pub fn judge(case: &Case) -> Finding {
    let Some(run) = &case.command else { return of_sandbox(case) };
    let Some(ending) = run.ending else { return slowed(case, run).unwrap_or((Cause::None, Certain)) };
    match ending.reason {
        // Its agent never saw it end, so it went with the session.
        EndReason::Memory | EndReason::Lost
            if run.evidence.memory_kills.is_none() && matches!(case.stopper(), Some(Act::Eviction(_))) =>
        {
            of_session(case)
        }
        EndReason::SessionTimeout | EndReason::SessionStopped => of_session(case),
        EndReason::Lost if case.stop == Some(StopReason::Exited) => of_session(case),
        EndReason::Lost if case.restart_during(run).is_some() => (Cause::ServerRestart, Likely),
        EndReason::Lost => (Cause::SandboxDied, Likely),
        EndReason::CommandTimeout => slowed(case, run).unwrap_or((Cause::CommandTimeout, Certain)),
        EndReason::Exit if ending.exit_code == 0 => {
            memory(run, ending).or_else(|| slowed(case, run)).unwrap_or((Cause::None, Certain))
        }
        EndReason::Exit | EndReason::Signal | EndReason::Memory => killed(case, run, ending)
            .or_else(|| memory(run, ending))
            .or_else(|| processes(run))
            .or_else(|| disk(run))
            .or_else(|| denied(case, run))
            .or_else(|| restarted(case, run))
            .or_else(|| uncounted_processes(run))
            .unwrap_or_else(|| its_own(case, run, ending)),
    }
}

fn of_sandbox(case: &Case) -> Finding {
    match (&case.lost_snapshot, of_session(case)) {
        (Some(LostSnapshot::DeletedOrExpired(_)), _)
        | (Some(LostSnapshot::NeverMade), (Cause::SessionStopped, _)) => (Cause::SnapshotMissing, Certain),
        (_, finding) => finding,
    }
}

fn of_session(case: &Case) -> Finding {
    match (case.stop, case.stopper()) {
        (_, Some(Act::NodeLoss { .. })) => (Cause::NodeLost, Certain),
        (_, Some(Act::Eviction(_))) => (Cause::HostShortage, Certain),
        (_, Some(Act::Shutdown | Act::Drain | Act::Restart(Found::LostWithHost))) => {
            (Cause::ServerRestart, Certain)
        }
        (_, Some(Act::Restart(_))) => (Cause::ServerRestart, Likely),
        (Some(StopReason::Timeout), _) => (Cause::SessionTimeout, Certain),
        (Some(StopReason::Requested | StopReason::Snapshot), _) => (Cause::SessionStopped, Certain),
        (Some(StopReason::Memory), _) => (Cause::Memory, Certain),
        (Some(StopReason::Exited), _) => (Cause::SandboxDied, Certain),
        (None, _) => (Cause::None, Certain),
    }
}

/// Want of CPU makes a command slow or late. It never explains an exit code.
fn slowed(case: &Case, run: &Run) -> Option<Finding> {
    case.is_short_of_cpu(run).then_some((Cause::CpuThrottled, Likely))
}

fn killed(case: &Case, run: &Run, ending: Ending) -> Option<Finding> {
    if case.signals(run).any(|(_, signal, _)| Some(signal) == ending.signal) {
        return Some((Cause::Killed, Certain));
    }
    let heeded = |(at, signal, _)| REQUESTS_TO_END.contains(&signal) && run.ended_at - at <= SOON;
    (ending.reason == EndReason::Exit && case.signals(run).any(heeded)).then_some((Cause::Killed, Likely))
}

fn memory(run: &Run, ending: Ending) -> Option<Finding> {
    match (run.evidence.memory_kills.unwrap_or(0), ending.exit_code) {
        _ if ending.reason == EndReason::Memory => Some((Cause::Memory, Certain)),
        (0, _) => None,
        (_, 0) => Some((Cause::Memory, Certain)),
        _ => Some((Cause::Memory, Likely)),
    }
}

fn processes(run: &Run) -> Option<Finding> {
    run.evidence.refused_forks.is_some_and(|count| count > 0).then_some((Cause::ProcessLimit, Likely))
}

/// Where the kernel keeps no count, only the output can tell.
fn uncounted_processes(run: &Run) -> Option<Finding> {
    (run.evidence.refused_forks.is_none() && run.complaints().forks)
        .then_some((Cause::ProcessLimit, Possible))
}

/// A disk stays full, so that alone says nothing about a later command.
fn disk(run: &Run) -> Option<Finding> {
    match (run.ended_on_full_disk(), run.complaints().quota) {
        (true, true) => Some((Cause::DiskFull, Likely)),
        (true, false) => run.had_room().then_some((Cause::DiskFull, Likely)),
        // It may have cleaned up, asked for too much at once, or filled a drive.
        (false, true) => Some((Cause::DiskFull, Possible)),
        (false, false) => None,
    }
}

fn denied(case: &Case, run: &Run) -> Option<Finding> {
    let last = case.denials.last().filter(|last| run.ended_at.saturating_sub(last.at) <= SOON)?;
    Some((if last.protocol == Protocol::Dns { Cause::LookupDenied } else { Cause::ConnectionDenied }, Likely))
}

/// A restart leaves a command running and only cuts its connections.
fn restarted(case: &Case, run: &Run) -> Option<Finding> {
    let recent = case.restart_during(run).is_some_and(|at| run.ended_at - at <= SOON);
    (recent && run.complaints().network).then_some((Cause::ServerRestart, Likely))
}

fn its_own(case: &Case, run: &Run, ending: Ending) -> Finding {
    let unchecked =
        run.evidence.at_failure.is_none() || run.evidence.refused_forks.is_none() || run.complaints.is_none();
    let leads = run.ended_on_full_disk() || !case.denials.is_empty() || case.restart_during(run).is_some();
    let cause = if ending.signal.is_some() { Cause::Signal } else { Cause::Exit };
    (cause, if unchecked || leads { Likely } else { Certain })
}

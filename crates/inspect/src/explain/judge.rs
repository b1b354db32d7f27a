//! Deciding the cause. A limit is blamed only on evidence from the command's own run.

use forkyard_model::Confidence::Certain;
use forkyard_model::Confidence::Likely;
use forkyard_model::Confidence::Possible;
use forkyard_model::FailureCause as Cause;
use forkyard_model::{Confidence, EndReason, Protocol, StopReason};
use forkyard_store::{Act, Ending, Found, OutputCut};

use super::case::{Case, CommandRun, DISK_SLACK, LostSnapshot, OutOfMemory};

/// An event is taken to explain a failure that follows it within this many milliseconds.
const SOON: u64 = 30_000;
/// `SIGHUP`, `SIGINT`, `SIGQUIT` and `SIGTERM`, which a program may catch and then exit as it likes.
const REQUESTS_TO_END: [u8; 4] = [1, 2, 3, 15];

pub type Finding = (Cause, Confidence);

pub fn judge(case: &Case) -> Finding {
    let Some(run) = &case.command else { return of_sandbox(case) };
    let Some(ending) = run.ending else {
        return cut(run).or_else(|| slowed(case, run)).unwrap_or((Cause::None, Certain));
    };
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
        EndReason::Exit if ending.exit_code == 0 => memory(case, run, ending)
            .or_else(|| cut(run))
            .or_else(|| slowed(case, run))
            .unwrap_or((Cause::None, Certain)),
        EndReason::Exit | EndReason::Signal | EndReason::Memory => killed(case, run, ending)
            .or_else(|| memory(case, run, ending))
            .or_else(|| processes(run))
            .or_else(|| storage(case, run).filter(|(_, confidence)| *confidence == Likely))
            .or_else(|| case.needed_engine(run).map(|_| (Cause::NamespaceDenied, Likely)))
            .or_else(|| denied(case, run))
            .or_else(|| restarted(case, run))
            .or_else(|| storage(case, run))
            .or_else(|| uncounted_processes(run))
            .or_else(|| run.complaints().memory.then_some((Cause::Memory, Possible)))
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
        // The host's own shortage would have ended it in the same way.
        (Some(StopReason::Memory), _) => (Cause::Memory, Likely),
        (Some(StopReason::Exited), _) => (Cause::SandboxDied, Certain),
        (None, _) => (Cause::None, Certain),
    }
}

/// Want of CPU makes a command slow or late. It never explains an exit code.
fn slowed(case: &Case, run: &CommandRun) -> Option<Finding> {
    case.is_short_of_cpu(run).then_some((Cause::CpuThrottled, if_alone(run, false)))
}

/// For what is measured for the whole sandbox. It may be another command's doing, unless this one `complained`.
fn if_alone(run: &CommandRun, complained: bool) -> Confidence {
    if run.evidence.overlapped && !complained { Possible } else { Likely }
}

/// The command goes on when its output is cut, so this explains no exit code either.
fn cut(run: &CommandRun) -> Option<Finding> {
    run.is_truncated.then_some(match run.evidence.output_cut {
        Some(OutputCut::SessionLimit) => (Cause::OutputLimit, Certain),
        Some(OutputCut::ProjectQuota) => (Cause::StorageQuota, Certain),
        Some(OutputCut::HostDisk) => (Cause::StorageShortage, Certain),
        None => (Cause::OutputLimit, Possible),
    })
}

fn killed(case: &Case, run: &CommandRun, ending: Ending) -> Option<Finding> {
    if case.signals(run).any(|(_, signal, _)| Some(signal) == ending.signal) {
        return Some((Cause::Killed, Certain));
    }
    let heeded = |(at, signal, _)| REQUESTS_TO_END.contains(&signal) && run.ended_at - at <= SOON;
    (ending.reason == EndReason::Exit && case.signals(run).any(heeded)).then_some((Cause::Killed, Likely))
}

fn memory(case: &Case, run: &CommandRun, ending: Ending) -> Option<Finding> {
    if ending.reason != EndReason::Memory && run.evidence.memory_kills.unwrap_or(0) == 0 {
        return None;
    }
    // Otherwise a shell outlived the kill and then failed, or the whole jail went.
    let is_tied =
        run.evidence.memory_kills.is_some() && (ending.reason == EndReason::Memory || ending.exit_code == 0);
    Some(match case.out_of_memory(run) {
        OutOfMemory::Host => (Cause::HostShortage, Likely),
        OutOfMemory::Sandbox if is_tied => (Cause::Memory, Certain),
        OutOfMemory::Sandbox | OutOfMemory::Unknown => (Cause::Memory, Likely),
    })
}

fn processes(run: &CommandRun) -> Option<Finding> {
    run.evidence
        .refused_forks
        .is_some_and(|count| count > 0)
        .then_some((Cause::ProcessLimit, if_alone(run, run.complaints().forks)))
}

/// Where the kernel keeps no count, only the output can tell.
fn uncounted_processes(run: &CommandRun) -> Option<Finding> {
    (run.evidence.refused_forks.is_none() && run.complaints().forks)
        .then_some((Cause::ProcessLimit, Possible))
}

/// A disk stays full, so that alone says nothing about a later command.
fn storage(case: &Case, run: &CommandRun) -> Option<Finding> {
    let (complaints, (tightest, room)) = (run.complaints(), tightest_limit(run));
    let complained = complaints.quota || complaints.no_space;
    match (tightest, room <= DISK_SLACK) {
        (_, true) if complained => Some((tightest, Likely)),
        (Cause::DiskFull, true) if run.had_room() => Some((tightest, if_alone(run, false))),
        (Cause::DiskFull, true) => run.began_with_room().then_some((tightest, Possible)),
        // What it said of the write may be what was cut.
        (_, true) => run.is_truncated.then_some((tightest, Possible)),
        (_, false) if complaints.quota && case.has_drives => Some((Cause::DiskFull, Possible)),
        // It may have cleaned up, or asked for too much at once.
        (_, false) if complaints.quota => Some((tightest, Possible)),
        // Every limit refuses with the other error, so this is the pool itself, which may have grown since.
        (_, false) => complaints.no_space.then_some((Cause::StorageShortage, Possible)),
    }
}

/// The limit that had the least room when the command failed, and so would refuse a write first.
fn tightest_limit(run: &CommandRun) -> (Cause, u64) {
    let disk =
        run.evidence.at_failure.map_or(u64::MAX, |at| at.disk.quota_bytes.saturating_sub(at.disk.used_bytes));
    match run.evidence.storage.map(|room| (room.quota, room.share)) {
        // The share is granted only as far as the quota goes, so the two are then about equal.
        Some((Some(quota), share))
            if quota < disk && quota <= share.saturating_add(share / 8 + DISK_SLACK) =>
        {
            (Cause::StorageQuota, quota.min(share))
        }
        Some((_, share)) if share < disk => (Cause::StorageShortage, share),
        _ => (Cause::DiskFull, disk),
    }
}

fn denied(case: &Case, run: &CommandRun) -> Option<Finding> {
    let last =
        case.last_denial().filter(|last| run.ended_at.saturating_sub(last.at + last.duration_ms) <= SOON)?;
    let cause = if last.protocol == Protocol::Dns { Cause::LookupDenied } else { Cause::ConnectionDenied };
    Some((cause, if_alone(run, run.named_denial.is_some())))
}

/// A restart leaves a command running and only cuts its connections.
fn restarted(case: &Case, run: &CommandRun) -> Option<Finding> {
    let recent = case.restart_during(run).is_some_and(|at| run.ended_at - at <= SOON);
    (recent && run.complaints().network).then_some((Cause::ServerRestart, Likely))
}

fn its_own(case: &Case, run: &CommandRun, ending: Ending) -> Finding {
    let (evidence, complaints) = (&run.evidence, run.complaints());
    let unchecked = evidence.at_failure.is_none()
        || evidence.refused_forks.is_none()
        || run.complaints.is_none()
        || case.denials.is_incomplete;
    let leads = run.ended_on_full_disk()
        || run.ended_without_room()
        || case.denials.total > 0
        || case.restart_during(run).is_some()
        || complaints.network
        || complaints.forks
        || complaints.refusal;
    let confidence = match unchecked || leads {
        _ if case.has_expired => Possible,
        true => Likely,
        false => Certain,
    };
    (if ending.signal.is_some() { Cause::Signal } else { Cause::Exit }, confidence)
}

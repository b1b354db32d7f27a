//! What would bear on a case, and is not on record.

use forkyard_model::EndReason;
use forkyard_model::FailureCause as Cause;
use forkyard_store::Ending;

use super::case::{Case, CommandRun, OutOfMemory};

pub fn missing(case: &Case, cause: Cause) -> Vec<String> {
    let mut missing = Vec::from_iter(of_cause(case, cause));
    if let Some(run) = &case.command {
        missing.extend(holding(of_sharing(case, run, cause)));
        if let Some(ending) = run.ending {
            missing.extend(holding(of_ending(case, run, ending, cause)));
        }
    }
    missing.into_iter().map(str::to_owned).collect()
}

fn holding(gaps: impl IntoIterator<Item = (bool, &'static str)>) -> impl Iterator<Item = &'static str> {
    gaps.into_iter().filter_map(|(holds, text)| holds.then_some(text))
}

fn of_cause(case: &Case, cause: Cause) -> Option<&'static str> {
    let has_failed =
        case.command.as_ref().and_then(|run| run.ending).is_some_and(|ending| ending.exit_code != 0);
    Some(match cause {
        Cause::Memory => "Which process ran out of memory, and how much it needed.",
        Cause::HostShortage if case.stopper().is_none() => {
            "What took the host's memory. The host's kernel log may say."
        }
        Cause::Signal => "Whether the kernel or a process in the sandbox sent the signal.",
        Cause::DiskFull | Cause::StorageQuota | Cause::StorageShortage if has_failed => {
            "Which write was refused, and how full any drive or /dev/shm was."
        }
        Cause::CpuThrottled => "Whose threads they were: CPU is measured for the whole sandbox.",
        Cause::NamespaceDenied => "Which call was refused: the kernel keeps no count of them.",
        Cause::ConnectionDenied | Cause::LookupDenied => {
            "Which process was denied: connections are recorded for the whole sandbox."
        }
        Cause::SessionStopped if case.stopper().is_none() => "Who asked for the stop.",
        Cause::SandboxDied => "What ended the agent. The host's kernel log may say.",
        _ => return None,
    })
}

/// What the readings cannot tell apart.
fn of_sharing(case: &Case, run: &CommandRun, cause: Cause) -> [(bool, &'static str); 3] {
    let is_shared = matches!(
        cause,
        Cause::ProcessLimit
            | Cause::DiskFull
            | Cause::CpuThrottled
            | Cause::ConnectionDenied
            | Cause::LookupDenied
    );
    let was_killed = run.evidence.memory_kills != Some(0);
    [
        (
            is_shared && run.evidence.overlapped,
            "Whether it was this command's doing: another command ran at the same time.",
        ),
        (
            cause == Cause::Memory && was_killed && case.out_of_memory(run) == OutOfMemory::Unknown,
            "Whether it was the sandbox's memory that ran out, or the host's.",
        ),
        (case.restart_during(run).is_some(), "The readings that were taken before the server restarted."),
    ]
}

fn of_ending(case: &Case, run: &CommandRun, ending: Ending, cause: Cause) -> [(bool, &'static str); 7] {
    let failed_alone = ending.exit_code != 0 && matches!(ending.reason, EndReason::Exit | EndReason::Signal);
    let is_full = run.ended_on_full_disk() || run.ended_without_room();
    let blames_storage = matches!(cause, Cause::DiskFull | Cause::StorageQuota | Cause::StorageShortage);
    [
        (
            failed_alone && run.evidence.at_failure.is_none(),
            "The sandbox's usage at the time: no reading was taken.",
        ),
        (
            failed_alone && run.evidence.refused_forks.is_none(),
            "Whether a fork was refused: its agent did not count them.",
        ),
        (failed_alone && run.complaints.is_none(), "The end of its output, which is not kept."),
        (failed_alone && is_full && !blames_storage, "Whether it tried to write to the full disk."),
        (
            failed_alone && case.denials.is_incomplete,
            "Some denials: the record of connections was full, or could not be written.",
        ),
        (
            ending.exit_code != 0 && case.has_expired,
            "Whether anything was denied: the record of connections is past the project's log retention.",
        ),
        (ending.reason == EndReason::Lost, "How the command itself ended, and so whether it had its effect."),
    ]
}

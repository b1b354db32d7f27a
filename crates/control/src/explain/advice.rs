//! What each cause means for a case, and the one thing to try next.

use forkyard_store::Act;
use forkyard_wire::{Connection, EndReason, FailureCause as Cause};

use super::case::{Case, LostSnapshot};
use super::facts::destination;

pub fn inference(case: &Case, cause: Cause) -> &'static str {
    let ending = case.command.as_ref().and_then(|run| run.ending);
    let succeeded = ending.is_some_and(|ending| ending.exit_code == 0);
    match cause {
        Cause::None if succeeded => "The command succeeded.",
        Cause::None if case.command.is_some() => "The command is still running.",
        Cause::None => "Nothing has failed in this sandbox.",
        Cause::Exit => "The program chose to fail. Nothing ties that to a limit or to the platform.",
        Cause::Signal => "The program crashed, or something in the sandbox killed it.",
        Cause::Killed => "The command was ended by a signal that was sent through the API.",
        Cause::CommandTimeout => "The command outran its own timeout.",
        Cause::SessionTimeout => "The session reached its timeout, which ended all that ran in it.",
        Cause::SessionStopped => "The session was stopped, which ended all that ran in it.",
        Cause::SnapshotMissing => "The sandbox cannot be resumed, because no snapshot holds its files.",
        Cause::Memory if succeeded => {
            "The command exited with 0, but a child was killed at the memory limit."
        }
        Cause::Memory => "The command or one of its children was killed at the memory limit.",
        Cause::ProcessLimit => "The command could not start a process or thread, at the process limit.",
        Cause::DiskFull => "The command could not write, because a disk was at its limit.",
        Cause::CpuThrottled if ending.is_some_and(|ending| ending.reason == EndReason::CommandTimeout) => {
            "The command outran its timeout while the sandbox wanted more CPU than it has."
        }
        Cause::CpuThrottled => "The command has not failed, but the sandbox's CPU limit slowed it.",
        Cause::HostShortage => "The host ran short, and ended a sandbox of the project that held the most.",
        Cause::ConnectionDenied => "The command needed a connection that the gateway denied.",
        Cause::LookupDenied => "The command needed a name that the gateway refused to look up.",
        Cause::ServerRestart => match case.stopper() {
            Some(Act::Shutdown) => "The operator took the server down, and the session with it.",
            Some(Act::Drain) => "The session's node was drained. A persistent sandbox keeps its files.",
            Some(Act::Restart(_)) => "The session did not survive a restart of the server or its host.",
            _ => "A restart of the server interrupted the command or its connections.",
        },
        Cause::SandboxDied => "The sandbox died, or broke its agent, while the server kept running.",
        Cause::NodeLost => "The cluster lost a node, and with it all that was not yet in the bucket.",
    }
}

pub fn next_step(case: &Case, cause: Cause) -> String {
    let more_vcpus = format!("run it once more in a sandbox with {} vCPUs", case.vcpus * 2);
    let again = match case.lost_snapshot {
        Some(_) => "Create the sandbox again",
        None => "Resume the sandbox",
    };
    match cause {
        Cause::None => "Nothing needs doing.".to_owned(),
        Cause::Exit | Cause::Signal => {
            "Read the end of the command's output before running it again.".to_owned()
        }
        Cause::Killed => "Ask the signal's sender whether the command should run again.".to_owned(),
        Cause::CommandTimeout => {
            "Read its output. If it was making progress, run it once more with twice the timeout.".to_owned()
        }
        Cause::SessionTimeout => format!("{again}, and extend its timeout before starting long work."),
        Cause::SessionStopped => format!("{again}, if the stop was not meant."),
        Cause::SnapshotMissing => match case.lost_snapshot {
            Some(LostSnapshot::NeverMade) => {
                "Delete it, and create it again with `persistent: true`.".to_owned()
            }
            _ => format!(
                "Roll '{}' back to a snapshot that is kept, or delete it and create it again.",
                case.sandbox
            ),
        },
        Cause::Memory => format!("Memory comes with vCPUs: {more_vcpus}."),
        Cause::CpuThrottled => format!("Limit its parallel jobs to {}, or {more_vcpus}.", case.vcpus),
        Cause::HostShortage => format!("{again}, and run less at once across the project's sandboxes."),
        Cause::ProcessLimit => "End processes left behind, and run it once more with fewer jobs.".to_owned(),
        Cause::DiskFull => "Delete files that are not needed, and run it once more.".to_owned(),
        Cause::ConnectionDenied | Cause::LookupDenied => case.denials.last().map(open_up).unwrap_or_default(),
        Cause::NodeLost => {
            format!("{again}, and check what took effect outside it before redoing the lost work.")
        }
        Cause::ServerRestart | Cause::SandboxDied if case.stop.is_some() => {
            format!("{again}, and check what took effect before repeating anything.")
        }
        Cause::ServerRestart | Cause::SandboxDied => {
            "Check what took effect, and run it once more.".to_owned()
        }
    }
}

/// Names whoever can lift the rule that denied it.
fn open_up(denial: &Connection) -> String {
    let remedy = match denial.rule.as_str() {
        "connection cap" | "lookup cap" => {
            return "Run it once more with fewer requests at a time.".to_owned();
        }
        rule if rule.starts_with("project's share") => {
            return "Run it once more when the project has fewer connections and commands open.".to_owned();
        }
        "ceiling" => "ask an admin to add it to the project's network ceiling",
        "denied range" => "ask the operator to open its range with --egress-allow",
        _ => "allow it in the sandbox's network policy",
    };
    format!("If the sandbox should reach {}, {remedy}.", destination(denial))
}

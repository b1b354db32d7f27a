//! What each cause means for a case, and the one thing to try next.

use forkyard_model::FailureCause as Cause;
use forkyard_model::{Confidence, Connection, EndReason, Engine, Protocol};
use forkyard_store::Act;

use super::case::{Case, LostSnapshot};
use super::facts::destination;
use super::judge::Finding;

const HTTP_PORT: u16 = 80;

pub fn inference(case: &Case, (cause, confidence): Finding) -> &'static str {
    let ending = case.command.as_ref().and_then(|run| run.ending);
    let succeeded = ending.is_some_and(|ending| ending.exit_code == 0);
    let has_failed = ending.is_some() && !succeeded;
    match cause {
        Cause::None if succeeded => "The command succeeded.",
        Cause::None if case.command.is_some() => "The command is still running.",
        Cause::None => "Nothing has failed in this sandbox.",
        Cause::Exit | Cause::Signal if case.has_expired => {
            "The command failed, and the evidence of why is gone: its output and connections are past their retention."
        }
        Cause::Exit if has_carriage_returns(case) => {
            "The program failed on a script with Windows (CRLF) line ends."
        }
        Cause::Exit if confidence == Confidence::Certain => {
            "The program chose to fail. Nothing ties that to a limit or to the platform."
        }
        Cause::Exit => {
            "The program exited with an error. No limit is shown to be the cause, but one is not ruled out."
        }
        Cause::Signal => "The program crashed, or something in the sandbox killed it.",
        Cause::Killed => "The command was ended by a signal that was sent through the API.",
        Cause::CommandTimeout => "The command outran its own timeout.",
        Cause::SessionTimeout => "The session reached its timeout, which ended all that ran in it.",
        Cause::SessionStopped if case.has_saved_memory => {
            "The session was stopped with its memory, from which all that ran in it can carry on."
        }
        Cause::SessionStopped => "The session was stopped, which ended all that ran in it.",
        Cause::SnapshotMissing => "The sandbox cannot be resumed, because no snapshot holds its files.",
        Cause::Memory if confidence == Confidence::Possible => "The program gave up for want of memory.",
        Cause::Memory if succeeded => {
            "The command exited with 0, but a child was killed at the memory limit."
        }
        Cause::Memory => "The command or one of its children was killed at the memory limit.",
        Cause::ProcessLimit => "The command could not start a process or thread, at the process limit.",
        Cause::DiskFull if case.has_drives => {
            "The command could not write, because its disk or a drive was at its limit."
        }
        Cause::DiskFull => "The command could not write, because a disk was at its limit.",
        Cause::StorageQuota if has_failed => {
            "The command could not write, because its project was at its storage quota."
        }
        Cause::StorageQuota => "The command's output was cut, because its project was at its storage quota.",
        Cause::StorageShortage if has_failed => {
            "The command could not write, because the server was short of storage: the pool was full for its project."
        }
        Cause::StorageShortage => "The command's output was cut, because the server was short of storage.",
        Cause::OutputLimit => "The command's output was cut at the session's output limit.",
        Cause::NamespaceDenied if needed_engine(case) == Some(Engine::Gvisor) => {
            "The program needs a new namespace for a sandbox of its own, which this engine refuses."
        }
        Cause::NamespaceDenied => {
            "The program needs namespaces, mounts or devices of its own, which this engine refuses."
        }
        Cause::CpuThrottled if ending.is_some_and(|ending| ending.reason == EndReason::CommandTimeout) => {
            "The command outran its timeout while the sandbox wanted more CPU than it has."
        }
        Cause::CpuThrottled => "The command has not failed, but the sandbox's CPU limit slowed it.",
        Cause::HostShortage if case.stopper().is_none() => {
            "The host ran out of memory and killed the command or one of its children, within the sandbox's own limit."
        }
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
        Cause::Exit | Cause::Signal if case.has_expired => {
            "Run it once more and explain that. A longer `logRetention` for the project keeps the evidence.".to_owned()
        }
        Cause::Exit if has_carriage_returns(case) => "Save the script with LF line ends, and run it once more.".to_owned(),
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
        Cause::HostShortage if case.stop.is_none() => {
            "Run it once more when the host has less to do. More vCPUs would not help.".to_owned()
        }
        Cause::HostShortage => format!("{again}, and run less at once across the project's sandboxes."),
        Cause::ProcessLimit => "End processes left behind, and run it once more with fewer jobs.".to_owned(),
        Cause::DiskFull => "Delete files that are not needed, and run it once more.".to_owned(),
        Cause::StorageQuota => {
            "Delete some of the project's sandboxes, snapshots or drives, or have its quota `storageBytes` raised.".to_owned()
        }
        Cause::StorageShortage => {
            "Delete some of the project's sandboxes, snapshots or drives, or ask the operator for more storage.".to_owned()
        }
        Cause::OutputLimit => "Send long output to a file. A new session starts with its whole limit.".to_owned(),
        Cause::NamespaceDenied => {
            format!("Run it in a sandbox with the engine `{}`.", needed_engine(case).unwrap_or(Engine::Microvm))
        }
        Cause::ConnectionDenied | Cause::LookupDenied => case.last_denial().map(open_up).unwrap_or_default(),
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

fn needed_engine(case: &Case) -> Option<Engine> {
    case.needed_engine(case.command.as_ref()?)
}

fn has_carriage_returns(case: &Case) -> bool {
    case.command.as_ref().is_some_and(|run| run.complaints().line_ends)
}

/// Whether allowing a domain would not help, since only TLS tells the gateway a name.
fn needs_subnet(denial: &Connection) -> bool {
    let sent_no_name = denial.error.as_ref().is_some_and(|error| error.contains("no TLS name"));
    match denial.protocol {
        Protocol::Dns => false,
        Protocol::Udp => true,
        Protocol::Tcp => sent_no_name || denial.host.is_none() || denial.port == Some(HTTP_PORT),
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
        "ceiling" if needs_subnet(denial) => {
            "use HTTPS to a domain in the project's network ceiling, or ask an admin to add its subnet there"
        }
        "ceiling" => "ask an admin to add it to the project's network ceiling",
        "denied range" => "ask the operator to open its range with --egress-allow",
        rule if rule.starts_with("denied subnet") => "take its address out of the policy's denied subnets",
        "the host's rules" => "change the rules for that host in the sandbox's network policy",
        _ if needs_subnet(denial) => {
            "use HTTPS to an allowed domain, or allow its subnet: plain HTTP and all else without TLS need a subnet"
        }
        _ => "allow it in the sandbox's network policy",
    };
    format!("If the sandbox should reach {}, {remedy}.", destination(denial))
}

//! A case in sentences: what is on record, and what is not.

use std::collections::BTreeSet;

use forkyard_protocol::Name;
use forkyard_protocol::sharing::Eviction;
use forkyard_store::{Act, Ending, Found, Intervention, Reading};
use forkyard_wire::{Connection, EndReason, Fact, FactSource, FailureCause as Cause, Protocol, StopReason};

use super::case::{Case, LostSnapshot, Run};
use crate::settings::MIB;

/// The most destinations that are named. The record of connections has the rest.
const MAX_DENIALS_SHOWN: usize = 5;

#[derive(Default)]
struct Facts(Vec<Fact>);

pub fn facts(case: &Case) -> Vec<Fact> {
    let mut facts = Facts::default();
    if let Some(run) = &case.command {
        facts.of_ending(run);
        facts.of_interventions(case, run);
        facts.of_limits(case, run);
    }
    facts.of_denials(&case.denials);
    facts.of_sandbox(case);
    facts.of_losses(case);
    facts.0
}

impl Facts {
    fn host(&mut self, text: impl Into<String>) {
        self.0.push(Fact { source: FactSource::Host, text: text.into() });
    }

    fn guest(&mut self, text: impl Into<String>) {
        self.0.push(Fact { source: FactSource::Guest, text: text.into() });
    }

    fn of_ending(&mut self, run: &Run) {
        let Some(Ending { reason, exit_code, signal, duration_ms }) = run.ending else {
            let age = span(run.ended_at.saturating_sub(run.started_at));
            return self.host(format!("The command has been running for {age}."));
        };
        let after = span(duration_ms);
        match (reason, signal) {
            (EndReason::SessionTimeout | EndReason::SessionStopped, _) => {
                self.host(format!("The command had run for {after} when its session ended."));
            }
            (EndReason::Memory, _) if run.evidence.memory_kills.is_none() => {
                self.host(format!(
                    "The command had run for {after} when its session was ended for want of memory."
                ));
            }
            (EndReason::Lost, _) => self.host("The sandbox's agent never reported the command's end."),
            (EndReason::CommandTimeout, _) => {
                self.guest(format!("The command was killed at its timeout, after {after}."));
            }
            (_, Some(signal)) => self.guest(format!("The command died of {} after {after}.", name(signal))),
            (_, None) => self.guest(format!("The command exited with code {exit_code} after {after}.")),
        }
        if let Some(timeout) = run.timeout {
            self.host(format!("Its timeout was {}.", span(timeout)));
        }
    }

    fn of_interventions(&mut self, case: &Case, run: &Run) {
        let when = |at: u64| span(at.saturating_sub(run.started_at));
        for (at, signal, by) in case.signals(run) {
            self.host(format!(
                "{} was sent to it by the key '{}', {} after it started.",
                name(signal),
                plain(by),
                when(at)
            ));
        }
        if let Some(at) = case.restart_during(run) {
            self.host(format!(
                "The server restarted {} after it started, cutting open connections.",
                when(at)
            ));
            if run.complaints().network {
                self.guest("Its output speaks of a failed connection or lookup.");
            }
        }
    }

    fn of_limits(&mut self, case: &Case, run: &Run) {
        let last = run.last_reading();
        let counted = last.filter(|_| !case.in_virtual_machine);
        if let Some(kills @ 1..) = run.evidence.memory_kills {
            self.guest(format!("The kernel killed {kills} of its processes for want of memory."));
            let peak =
                counted.map(|last| format!(", and its peak so far {}", size(last.load.peak_memory_bytes)));
            let limit = size(case.memory_bytes);
            self.host(format!("The sandbox's memory limit was {limit}{}.", peak.unwrap_or_default()));
        }
        if let Some(refused @ 1..) = run.evidence.refused_forks {
            self.guest(format!("The kernel refused {refused} of the attempts to start a process or thread."));
            if let Some(Reading { load, .. }) = counted {
                let (limit, peak) = (load.process_limit, load.peak_processes);
                self.host(format!("The sandbox's process limit was {limit}, and its peak so far {peak}."));
            }
        }
        if run.evidence.refused_forks.is_none() && run.complaints().forks {
            self.guest("Its output speaks of a refused fork.");
        }
        if run.complaints().quota {
            self.guest("Its output says that a disk quota was exceeded.");
        }
        if let Some(Reading { disk, .. }) =
            last.filter(|_| run.ended_on_full_disk() || run.complaints().quota)
        {
            let (used, quota) = (size(disk.used_bytes), size(disk.quota_bytes));
            self.host(format!("The session had written {used} of the {quota} that its disk allows."));
        }
        if let (Some(first), Some(last)) = (run.evidence.readings.first(), last)
            && last.at > first.at
        {
            self.host(format!(
                "In {} of its run the sandbox, with {} vCPU, used {} of CPU and was throttled for {}.",
                span(last.at - first.at),
                case.vcpus,
                span(last.load.cpu_ms.saturating_sub(first.load.cpu_ms)),
                span(last.load.throttled_ms.saturating_sub(first.load.throttled_ms)),
            ));
        }
        if let Some(Reading { load, .. }) = run.evidence.readings.last().filter(|_| case.is_short_of_cpu(run))
        {
            self.host(format!("{} threads were competing for {} vCPU.", load.runnable_threads, case.vcpus));
        }
    }

    fn of_denials(&mut self, denials: &[Connection]) {
        let mut seen = BTreeSet::new();
        let sentences = denials.iter().rev().map(|denial| {
            let what = if denial.protocol == Protocol::Dns { "A lookup of" } else { "A connection to" };
            format!("{what} {} was denied ({}).", destination(denial), denial.rule)
        });
        let distinct = sentences.filter(|sentence| seen.insert(sentence.clone()));
        distinct.take(MAX_DENIALS_SHOWN).for_each(|sentence| self.host(sentence));
    }

    fn of_losses(&mut self, case: &Case) {
        for Intervention { at, act, .. } in &case.interventions {
            match act {
                Act::NodeLoss { fallback } => {
                    self.host(fallback.as_ref().map_or("No snapshot was safe, so all its files are lost.".to_owned(), |(id, taken)| {
                        let age = span(at.saturating_sub(*taken));
                        format!("It resumes from {id}, taken {age} before the loss was settled. What it wrote after that is lost.")
                    }));
                    if case.stop == Some(StopReason::Exited) {
                        let drives = if case.has_drives { ", and what it wrote to its drives since they were last stored" } else { "" };
                        self.host(format!("The session's processes and output are lost{drives}."));
                    }
                }
                Act::DrivePinned { drive, node } => self.host(format!(
                    "What the session wrote to the drive {drive} could not be stored, so the drive was pinned to {node}."
                )),
                Act::DriveLoss { drive } => self.host(format!(
                    "What the session wrote to the drive {drive} is lost: it was beyond the limits of a layer."
                )),
                _ => {}
            }
        }
    }

    fn of_sandbox(&mut self, case: &Case) {
        self.host(match (case.stop, case.stopper()) {
            (_, Some(Act::Stop { by })) => format!("The session was stopped by the key '{}'.", plain(by)),
            (_, Some(Act::Shutdown)) => "The session was stopped by `forkyard down`.".to_owned(),
            (_, Some(Act::Drain)) => "The session was stopped to drain its node.".to_owned(),
            (_, Some(Act::NodeLoss { .. })) => {
                "The node that had the sandbox's files lost its lease.".to_owned()
            }
            (_, Some(Act::Restart(Found::LostWithHost))) => {
                "The host restarted under the session.".to_owned()
            }
            (_, Some(Act::Eviction(Eviction { resource, held_by_project, held_by_sandbox }))) => format!(
                "The host was short of {resource}, and ended the session. Its project held the most, {}, of which it held {}.",
                resource.amount(*held_by_project),
                resource.amount(*held_by_sandbox),
            ),
            (_, Some(_)) => "When the server restarted, the session's agent no longer answered.".to_owned(),
            (Some(StopReason::Timeout), _) => {
                format!("The session was stopped at its timeout of {}.", span(case.session_timeout))
            }
            (Some(StopReason::Requested), _) => "The session was stopped on request.".to_owned(),
            (Some(StopReason::Snapshot), _) => "The session was stopped to take a snapshot.".to_owned(),
            (Some(StopReason::Exited), _) => "The session's agent went away unasked.".to_owned(),
            (Some(StopReason::Memory), _) => {
                format!("The host ended the session at its memory limit of {}.", size(case.memory_bytes))
            }
            (None, _) => "The session is running.".to_owned(),
        });
        match &case.lost_snapshot {
            Some(LostSnapshot::NeverMade) => self.host("The sandbox has no snapshot to resume from."),
            Some(LostSnapshot::DeletedOrExpired(id)) => {
                self.host(format!("The sandbox's snapshot {id} was deleted or has expired."));
            }
            None => {}
        }
        if let Some(id) = &case.other_failure {
            self.host(format!(
                "The session's last failed command is {id}, which can be explained by itself."
            ));
        }
    }
}

pub fn missing(case: &Case, cause: Cause) -> Vec<String> {
    let of_cause = match cause {
        Cause::Memory => Some("Which process was killed, and how much memory it needed."),
        Cause::Signal => Some("Whether the kernel or a process in the sandbox sent the signal."),
        Cause::DiskFull => Some("Which write was refused, and how full any drive was."),
        Cause::CpuThrottled => Some("Whose threads they were: CPU is measured for the whole sandbox."),
        Cause::ConnectionDenied | Cause::LookupDenied => {
            Some("Which process was denied: connections are recorded for the whole sandbox.")
        }
        Cause::SessionStopped if case.stopper().is_none() => Some("Who asked for the stop."),
        Cause::SandboxDied => Some("What ended the agent. The host's kernel log may say."),
        _ => None,
    };
    let mut missing = Vec::from_iter(of_cause);
    if let Some(run @ Run { ending: Some(ending), .. }) = &case.command {
        let failed_alone =
            ending.exit_code != 0 && matches!(ending.reason, EndReason::Exit | EndReason::Signal);
        let gaps = [
            (run.evidence.at_failure.is_none(), "The sandbox's usage at the time: no reading was taken."),
            (
                run.evidence.refused_forks.is_none(),
                "Whether a fork was refused: its agent did not count them.",
            ),
            (run.complaints.is_none(), "The end of its output, which is not kept."),
            (
                run.ended_on_full_disk() && cause != Cause::DiskFull,
                "Whether it tried to write to the full disk.",
            ),
        ];
        missing.extend(gaps.into_iter().filter(|(gap, _)| failed_alone && *gap).map(|(_, text)| text));
        if ending.reason == EndReason::Lost {
            missing.push("How the command itself ended, and so whether it had its effect.");
        }
    }
    missing.into_iter().map(str::to_owned).collect()
}

pub fn destination(denial: &Connection) -> String {
    let port = denial.port.filter(|_| denial.protocol != Protocol::Dns).map(|port| format!(":{port}"));
    let host = denial.host.as_ref().or(denial.address.as_ref()).map_or("an unknown host", String::as_str);
    plain(host) + &port.unwrap_or_default()
}

/// Text that a guest or a token chose, with nothing in it that could steer a terminal.
fn plain(text: &str) -> String {
    Name(text.into()).to_string()
}

fn name(signal: u8) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
        "ALRM", "TERM",
    ];
    let known = usize::from(signal).checked_sub(1).and_then(|index| NAMES.get(index));
    known.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

fn span(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds} ms"),
        1000..120_000 => format!("{}.{} s", milliseconds / 1000, milliseconds % 1000 / 100),
        _ => format!("{} min", milliseconds / 60_000),
    }
}

fn size(bytes: u64) -> String {
    format!("{} MiB", (bytes + MIB / 2) / MIB)
}

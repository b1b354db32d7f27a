//! A case in sentences: what is on record, and what is not.

use std::collections::BTreeSet;

use forkyard_model::{Connection, EndReason, Fact, FactSource, MIB, Protocol, StopReason};
use forkyard_protocol::Name;
use forkyard_protocol::sharing::Eviction;
use forkyard_runtime::driver_of;
use forkyard_sandbox::Denials;
use forkyard_store::{Act, Ending, Found, Intervention, OutputCut, Reading};

use super::case::{Case, CommandRun, LostSnapshot, OutOfMemory};

/// The most destinations that are named. The record of connections has the rest.
const MAX_DENIALS_SHOWN: usize = 5;

#[derive(Default)]
struct Facts(Vec<Fact>);

pub fn facts(case: &Case) -> Vec<Fact> {
    let mut facts = Facts::default();
    if let Some(run) = &case.command {
        facts.of_ending(run);
        facts.of_interventions(case, run);
        facts.of_output(case, run);
        facts.of_limits(case, run);
        facts.of_storage(run);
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

    fn of_ending(&mut self, run: &CommandRun) {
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

    fn of_interventions(&mut self, case: &Case, run: &CommandRun) {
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

    fn of_output(&mut self, case: &Case, run: &CommandRun) {
        let complaints = run.complaints();
        let said = [
            (
                complaints.forks && run.evidence.refused_forks.is_none(),
                "Its output speaks of a refused fork.",
            ),
            (complaints.quota, "Its output says that a disk quota was exceeded."),
            (complaints.no_space, "Its output says that no space was left."),
            (complaints.memory, "Its output says that memory ran out."),
            (complaints.line_ends, "Its output speaks of a carriage return in a script."),
            (case.needed_engine(run).is_some(), "Its output speaks of a refused namespace, mount or device."),
        ];
        let has_failed = run.ending.is_some_and(|ending| ending.exit_code != 0);
        said.into_iter().filter(|(is_said, _)| has_failed && *is_said).for_each(|(_, text)| self.guest(text));
        if has_failed && case.needed_engine(run).is_some() {
            self.host(format!("The sandbox's engine is `{}`.", case.engine));
        }
        if run.is_truncated {
            self.host(match run.evidence.output_cut {
                Some(OutputCut::SessionLimit) => "Its output was cut at the session's output limit.",
                Some(OutputCut::ProjectQuota) => "Its output was cut at the project's storage quota.",
                Some(OutputCut::HostDisk) => {
                    "Its output was cut because the host's disk had no room for the project."
                }
                None => "Its output was cut.",
            });
        }
    }

    fn of_storage(&mut self, run: &CommandRun) {
        let complained = run.complaints().quota || run.complaints().no_space;
        if !complained && !run.ended_on_full_disk() && !run.ended_without_room() {
            return;
        }
        if let Some(Reading { disk, .. }) = run.last_reading() {
            let (used, quota) = (size(disk.used_bytes), size(disk.quota_bytes));
            self.host(format!("The session had written {used} of the {quota} that its disk allows."));
        }
        if let Some(room) = run.evidence.storage {
            let quota = room.quota.map(|room| format!(", and {} of its storage quota", size(room)));
            self.host(format!(
                "The project had {} left of its share of the pool{}.",
                size(room.share),
                quota.unwrap_or_default()
            ));
        }
    }

    fn of_limits(&mut self, case: &Case, run: &CommandRun) {
        let last = run.last_reading();
        // Of a virtual machine the host counts the machine's memory and threads, not the commands'.
        let counted = last.filter(|_| driver_of(case.engine).shows_processes());
        if let Some(kills @ 1..) = run.evidence.memory_kills {
            self.guest(format!("The kernel killed {kills} of its processes for want of memory."));
            let peak =
                counted.map(|last| format!(", and its peak so far {}", size(last.load.peak_memory_bytes)));
            let limit = size(case.memory_bytes);
            self.host(format!("The sandbox's memory limit was {limit}{}.", peak.unwrap_or_default()));
        }
        let lost_a_process = run.evidence.memory_kills.is_some_and(|kills| kills > 0);
        let was_killed =
            lost_a_process || run.ending.is_some_and(|ending| ending.reason == EndReason::Memory);
        if was_killed && case.out_of_memory(run) == OutOfMemory::Host {
            self.host("The sandbox's own memory limit had refused nothing at the time.");
        }
        if let Some(refused @ 1..) = run.evidence.refused_forks {
            self.guest(format!("The kernel refused {refused} of the attempts to start a process or thread."));
            if let Some(Reading { load, .. }) = counted {
                let (limit, peak) = (load.process_limit, load.peak_processes);
                self.host(format!("The sandbox's process limit was {limit}, and its peak so far {peak}."));
            }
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

    fn of_denials(&mut self, denials: &Denials) {
        let mut seen = BTreeSet::new();
        let sentences = denials.latest.iter().rev().map(|denial| {
            let what = if denial.protocol == Protocol::Dns { "A lookup of" } else { "A connection to" };
            format!("{what} {} was denied ({}).", destination(denial), denial.rule)
        });
        let distinct = sentences.filter(|sentence| seen.insert(sentence.clone()));
        let before = self.0.len();
        distinct.take(MAX_DENIALS_SHOWN).for_each(|sentence| self.host(sentence));
        let shown = self.0.len() - before;
        if denials.total > shown {
            self.host(format!(
                "Of {} denials, {} earlier or repeated ones are left out.",
                denials.total,
                denials.total - shown
            ));
        }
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
                format!("The session was ended for want of memory. Its limit was {}.", size(case.memory_bytes))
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
    format!("{} MiB", bytes.saturating_add(MIB / 2) / MIB)
}

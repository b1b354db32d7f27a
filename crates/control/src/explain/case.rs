//! All that is known about one failure, and the questions that can be put to it.

use forkyard_store::{Act, Ending, Evidence, Found, Intervention, Reading};
use forkyard_wire::{CommandId, Connection, SnapshotId, StopReason};

use crate::settings::MIB;

/// btrfs reserves room ahead of a write, so it refuses one about this far short of the quota.
const DISK_SLACK: u64 = 4 * MIB;

/// How the C library, Node and Go report a write past a quota. In lower case, like the next.
const QUOTA_WORDS: [&str; 3] = ["disk quota exceeded", "edquot", "system error -122"];
/// How programs report a connection that was cut, or that nobody answered.
const NETWORK_WORDS: [&str; 13] = [
    "connection reset",
    "connection timed out",
    "econnreset",
    "etimedout",
    "eai_again",
    "broken pipe",
    "closed connection",
    "transfer closed",
    "empty reply",
    "unexpected eof",
    "socket hang up",
    "could not resolve",
    "failure in name resolution",
];

#[derive(Debug, Default)]
pub struct Case {
    pub sandbox: String,
    pub vcpus: u32,
    pub memory_bytes: u64,
    /// The host then counts the machine's memory and threads, not the commands'.
    pub in_virtual_machine: bool,
    pub session_timeout: u64,
    /// Whether the session could write to a drive.
    pub has_drives: bool,
    pub stop: Option<StopReason>,
    /// Why the sandbox cannot be resumed, if it is stopped and cannot.
    pub lost_snapshot: Option<LostSnapshot>,
    pub command: Option<Run>,
    /// The session's newest failed command, if that is not the one to be explained.
    pub other_failure: Option<CommandId>,
    /// Oldest first, like the next.
    pub interventions: Vec<Intervention>,
    /// While the command ran, or in the whole session if there is none.
    pub denials: Vec<Connection>,
}

#[derive(Debug)]
pub enum LostSnapshot {
    NeverMade,
    DeletedOrExpired(SnapshotId),
}

#[derive(Debug, Default)]
pub struct Run {
    pub started_at: u64,
    /// The present, while it runs.
    pub ended_at: u64,
    pub timeout: Option<u64>,
    pub ending: Option<Ending>,
    pub evidence: Evidence,
    /// Absent if the end of its output is not kept.
    pub complaints: Option<Complaints>,
}

/// What the end of a command's output speaks of. The kernel counts none of it, but for forks under some engines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Complaints {
    pub quota: bool,
    pub network: bool,
    pub forks: bool,
}

impl Complaints {
    pub fn within(output: &[u8]) -> Self {
        let output = String::from_utf8_lossy(output).to_ascii_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| output.contains(word));
        Self {
            quota: has(&QUOTA_WORDS),
            network: has(&NETWORK_WORDS),
            forks: has(&["cannot fork"])
                || (has(&["resource temporarily unavailable", "eagain"])
                    && has(&["fork", "spawn", "thread"])),
        }
    }
}

impl Case {
    /// The signals that were sent to the command before it ended, as `(time, signal, sender)`.
    pub fn signals(&self, run: &Run) -> impl DoubleEndedIterator<Item = (u64, u8, &str)> {
        self.interventions.iter().filter_map(|Intervention { at, act, .. }| match act {
            Act::Signal { signal, by, .. } if *at <= run.ended_at => Some((*at, *signal, by.as_str())),
            _ => None,
        })
    }

    /// When the server last restarted under the command.
    pub fn restart_during(&self, run: &Run) -> Option<u64> {
        let restarts = self.interventions.iter().filter(|found| found.act == Act::Restart(Found::Running));
        restarts.map(|restart| restart.at).rfind(|at| (run.started_at..=run.ended_at).contains(at))
    }

    /// What ended the session from outside, if that is on record.
    pub fn stopper(&self) -> Option<&Act> {
        self.interventions.iter().map(|intervention| &intervention.act).rfind(|act| match act {
            Act::Stop { .. } | Act::Shutdown | Act::Drain => self.stop == Some(StopReason::Requested),
            Act::Restart(Found::Dead | Found::LostWithHost) => self.stop == Some(StopReason::Exited),
            Act::NodeLoss { .. } | Act::Eviction(_) => self.stop.is_some(),
            Act::Restart(Found::Running)
            | Act::Signal { .. }
            | Act::DrivePinned { .. }
            | Act::DriveLoss { .. } => false,
        })
    }

    /// Whether more threads wanted a CPU than the sandbox has, at both of the last two readings.
    /// One alone could have caught a shell starting a child.
    pub fn is_short_of_cpu(&self, run: &Run) -> bool {
        let crowded = |reading: &Reading| reading.load.runnable_threads > self.vcpus.into();
        run.evidence.readings.last_chunk::<2>().is_some_and(|last| last.iter().all(crowded))
    }
}

impl Run {
    pub fn complaints(&self) -> Complaints {
        self.complaints.unwrap_or_default()
    }

    pub fn last_reading(&self) -> Option<&Reading> {
        self.evidence.at_failure.as_ref().or(self.evidence.readings.last())
    }

    pub fn ended_on_full_disk(&self) -> bool {
        self.evidence.at_failure.as_ref().is_some_and(is_full)
    }

    /// Whether the disk is known to have had room at some time while it ran.
    pub fn had_room(&self) -> bool {
        self.evidence.readings.iter().any(|reading| !is_full(reading))
    }
}

fn is_full(reading: &Reading) -> bool {
    reading.disk.used_bytes + DISK_SLACK >= reading.disk.quota_bytes
}

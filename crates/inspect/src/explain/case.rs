//! All that is known about one failure, and the questions that can be put to it.

use forkyard_model::{CommandId, Connection, Engine, MIB, SnapshotId, StopReason};
use forkyard_runtime::driver_of;
use forkyard_sandbox::Denials;
use forkyard_store::{Act, Ending, Evidence, Found, Intervention, Reading};

use super::complaints::Complaints;

/// btrfs reserves room ahead of a write, so it refuses one about this far short of the quota.
pub const DISK_SLACK: u64 = 4 * MIB;

/// The kernel charges memory in batches, so a peak at the limit can be this far short of it.
const MEMORY_SLACK: u64 = 4 * MIB;
/// A process that is killed for want of memory has ended within this many milliseconds.
const DYING_MS: u64 = 5000;

#[derive(Debug, Default)]
pub struct Case {
    pub sandbox: String,
    pub vcpus: u32,
    pub memory_bytes: u64,
    pub engine: Engine,
    pub session_timeout: u64,
    /// Whether the session could write to a drive.
    pub has_drives: bool,
    pub stop: Option<StopReason>,
    pub has_saved_memory: bool,
    /// Why the sandbox cannot be resumed, if it is stopped and cannot.
    pub lost_snapshot: Option<LostSnapshot>,
    pub command: Option<CommandRun>,
    /// The session's newest failed command, if that is not the one to be explained.
    pub other_failure: Option<CommandId>,
    /// Oldest first.
    pub interventions: Vec<Intervention>,
    /// While the command ran, or in the whole session if there is none.
    pub denials: Denials,
    /// The session's output and its record of connections are past their retention.
    pub has_expired: bool,
}

#[derive(Debug)]
pub enum LostSnapshot {
    NeverMade,
    DeletedOrExpired(SnapshotId),
}

#[derive(Debug, Default)]
pub struct CommandRun {
    pub started_at: u64,
    /// The present, while it runs.
    pub ended_at: u64,
    pub timeout: Option<u64>,
    pub ending: Option<Ending>,
    pub evidence: Evidence,
    /// Absent if the end of its output is not kept.
    pub complaints: Option<Complaints>,
    pub is_truncated: bool,
    /// The last denial whose host its output names, as an index into the case's.
    pub named_denial: Option<usize>,
}

/// Whose memory had run out when the kernel killed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutOfMemory {
    Sandbox,
    Host,
    Unknown,
}

impl Case {
    /// The signals that were sent to the command before it ended, as `(time, signal, sender)`.
    pub fn signals(&self, run: &CommandRun) -> impl DoubleEndedIterator<Item = (u64, u8, &str)> {
        self.interventions.iter().filter_map(|Intervention { at, act, .. }| match act {
            Act::Signal { signal, by, .. } if *at <= run.ended_at => Some((*at, *signal, by.as_str())),
            _ => None,
        })
    }

    /// When the server last restarted under the command.
    pub fn restart_during(&self, run: &CommandRun) -> Option<u64> {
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

    /// The denial that is likeliest to be the command's own, and its last.
    pub fn last_denial(&self) -> Option<&Connection> {
        let own =
            self.command.as_ref().filter(|run| run.evidence.overlapped).and_then(|run| run.named_denial);
        own.map_or(self.denials.latest.back(), |index| self.denials.latest.get(index))
    }

    /// The engine that allows what the output says was refused, if this one does not.
    pub fn needed_engine(&self, run: &CommandRun) -> Option<Engine> {
        run.complaints().needs.filter(|needed| self.engine < *needed)
    }

    /// A count of kills does not say whose limit they were for, since the host's are counted too.
    pub fn out_of_memory(&self, run: &CommandRun) -> OutOfMemory {
        let evidence = &run.evidence;
        // A kernel of its own knows only the sandbox's limit.
        if driver_of(self.engine).has_own_kernel() && evidence.memory_kills.is_some() {
            return OutOfMemory::Sandbox;
        }
        let Some(Reading { load: after, .. }) = evidence.at_failure else { return OutOfMemory::Unknown };
        let died_of_it = run.ending.is_some_and(|ending| ending.signal.is_some());
        let while_well =
            evidence.readings.iter().rfind(|reading| died_of_it && reading.at + DYING_MS < run.ended_at);
        let before = while_well.or(evidence.before.as_ref()).map(|reading| reading.load);
        let was_at_limit = |peak: u64| peak + MEMORY_SLACK >= self.memory_bytes;
        match after.memory_limit_hits {
            _ if !was_at_limit(after.peak_memory_bytes) => OutOfMemory::Host,
            0 if before.is_some_and(|before| was_at_limit(before.peak_memory_bytes)) => OutOfMemory::Unknown,
            hits @ 1.. if before.is_some_and(|before| before.memory_limit_hits == hits) => OutOfMemory::Host,
            _ if after.shared_limit_hits > before.map_or(0, |before| before.shared_limit_hits) => {
                OutOfMemory::Unknown
            }
            _ if after.host_in_doubt => OutOfMemory::Unknown,
            _ => OutOfMemory::Sandbox,
        }
    }

    /// Whether more threads wanted a CPU than the sandbox has, at both of the last two readings.
    /// One alone could have caught a shell starting a child.
    pub fn is_short_of_cpu(&self, run: &CommandRun) -> bool {
        let crowded = |reading: &Reading| reading.load.runnable_threads > self.vcpus.into();
        run.evidence.readings.last_chunk::<2>().is_some_and(|last| last.iter().all(crowded))
    }
}

impl CommandRun {
    pub fn complaints(&self) -> Complaints {
        self.complaints.unwrap_or_default()
    }

    pub fn last_reading(&self) -> Option<&Reading> {
        self.evidence.at_failure.as_ref().or(self.evidence.readings.last())
    }

    pub fn ended_on_full_disk(&self) -> bool {
        self.evidence.at_failure.as_ref().is_some_and(is_full)
    }

    /// Whether the project's quota or share had no room left when it failed.
    pub fn ended_without_room(&self) -> bool {
        self.evidence.storage.is_some_and(|room| room.share.min(room.quota.unwrap_or(u64::MAX)) <= DISK_SLACK)
    }

    /// Whether the disk had room at the last reading before it, and no other command has run since.
    pub fn began_with_room(&self) -> bool {
        !self.evidence.follows_another && !self.evidence.before.as_ref().is_some_and(is_full)
    }

    /// Whether the disk is known to have had room at some time while it ran.
    pub fn had_room(&self) -> bool {
        self.evidence.readings.iter().any(|reading| !is_full(reading))
    }
}

fn is_full(reading: &Reading) -> bool {
    reading.disk.used_bytes + DISK_SLACK >= reading.disk.quota_bytes
}

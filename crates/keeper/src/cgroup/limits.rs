//! Writing limits to a group's control files.

use std::io::ErrorKind;
use std::path::Path;

use forkyard_protocol::keeper::Limits;

use super::{Controller, Version};
use crate::error::{Result, Step, Unless, other};
use crate::host::{self, MIB};

/// What a slot has for its agent, beyond the limits of its commands. Most of the memory is for when
/// every visitor of its previews stalls at once, which takes about 215 MB.
const AGENT_MEMORY: u64 = 320 * MIB;
pub const AGENT_PROCESSES: u64 = 128;
const AGENT_CPU_MICROSECONDS: u64 = CPU_PERIOD_MICROSECONDS / 2;

/// The kernel's default period, in which each vCPU may run throughout.
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;
/// The kernel accepts no higher limit on processes.
pub const MAX_PROCESSES: u64 = 1 << 22;

#[derive(Clone, Copy)]
pub(super) struct Ceilings {
    memory: u64,
    processes: u64,
    cpu_microseconds: u64,
}

impl Ceilings {
    pub fn of_work(limits: Limits) -> Self {
        let cpu_microseconds = u64::from(limits.vcpus.max(1)) * CPU_PERIOD_MICROSECONDS;
        Self { memory: limits.memory_bytes, processes: limits.processes.into(), cpu_microseconds }
    }

    pub fn of_slot(limits: Limits) -> Self {
        let work = Self::of_work(limits);
        Self {
            memory: work.memory.saturating_add(AGENT_MEMORY),
            processes: work.processes + AGENT_PROCESSES,
            cpu_microseconds: work.cpu_microseconds + AGENT_CPU_MICROSECONDS,
        }
    }

    pub fn apply(self, group: &Path, version: Version, controller: Controller) -> Result<()> {
        match (controller, version) {
            (Controller::Memory, Version::Legacy) => {
                // A new group inherits this from the one that holds all slots, at whose limit nothing is killed.
                host::set(group.join("memory.oom_control"), 0)?;
                host::set(group.join("memory.limit_in_bytes"), self.memory)?;
                limit_swap(&group.join("memory.memsw.limit_in_bytes"), self.memory)
            }
            (Controller::Memory, Version::Unified) => {
                host::set(group.join("memory.max"), self.memory)?;
                limit_swap(&group.join("memory.swap.max"), 0)
            }
            (Controller::Pids, _) => host::set(group.join("pids.max"), self.processes.min(MAX_PROCESSES)),
            (Controller::Cpu, Version::Legacy) => {
                // Version 1 refuses a quota above an ancestor's, which is then the stricter limit anyway.
                let set = host::try_set(group.join("cpu.cfs_quota_us"), self.cpu_microseconds);
                set.unless(ErrorKind::InvalidInput).map(drop).step("set the CPU quota")
            }
            (Controller::Cpu, Version::Unified) => host::set(group.join("cpu.max"), self.cpu_microseconds),
            (Controller::CpuAccounting | Controller::Freezer | Controller::BlockIo, _) => Ok(()),
        }
    }
}

/// A kernel that does not account for swap is acceptable only on a host that has none.
fn limit_swap(file: &Path, bytes: u64) -> Result<()> {
    let set = host::try_set(file, bytes).unless(ErrorKind::NotFound).step("limit swap")?;
    if set.is_none() && rustix::system::sysinfo().totalswap > 0 {
        return Err(other("cannot limit swap: boot with swapaccount=1, or turn swap off"));
    }
    Ok(())
}

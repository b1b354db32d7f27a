//! Writing limits to a group's control files.

use std::path::Path;

use forkyard_protocol::keeper::Limits;

use super::{CgroupBackend, Controller};
use crate::error::Result;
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
pub(super) struct GroupLimits {
    pub memory: u64,
    processes: u64,
    cpu_microseconds: u64,
}

impl GroupLimits {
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

    pub fn apply(self, group: &Path, backend: &dyn CgroupBackend, controller: Controller) -> Result<()> {
        match controller {
            Controller::Memory => backend.limit_memory(group, self.memory),
            Controller::Pids => host::set(group.join("pids.max"), self.processes.min(MAX_PROCESSES)),
            Controller::Cpu => backend.limit_cpu(group, self.cpu_microseconds),
            Controller::CpuAccounting | Controller::Freezer | Controller::BlockIo => Ok(()),
        }
    }
}

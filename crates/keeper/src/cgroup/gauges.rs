//! Reading how a running slot's commands stand against their limits.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use forkyard_protocol::keeper::Load;

use super::backend::{CgroupBackend, ControlFiles};
use super::slot::WORK;
use super::{Controller, SlotGroup, members};
use crate::error::{ErrorContext, Result, other};
use crate::host;

/// The most threads that one reading looks at.
const MAX_THREADS: usize = 1024;
/// What a host that has run out may still count as available.
const HOST_SLACK: u64 = 256 << 20;

impl SlotGroup<'_> {
    pub fn load(self) -> Result<Load> {
        let backend = self.cgroups.backend();
        let (throttled, per_ms) = backend.files().cpu_throttled;
        let (pids, memory) = (self.work(Controller::Pids)?, self.work(Controller::Memory)?);
        let throttled = host::field(&host::read(self.work(Controller::Cpu)?.join("cpu.stat"))?, throttled);
        let peak_memory_bytes = host::read_number(memory.join(backend.files().memory_peak))?;
        let shared = memory.ancestors().skip(1).take(2);
        Ok(Load {
            cpu_ms: self.usage()?.cpu_ms,
            throttled_ms: throttled.ok_or_else(|| other("cpu.stat lacks the throttled time"))? / per_ms,
            runnable_threads: count_runnable(&pids, backend)?,
            memory_bytes: self.memory_in_use()?,
            peak_memory_bytes,
            memory_limit_hits: backend.memory_limit_hits(&memory),
            shared_limit_hits: shared.map(|group| backend.memory_limit_hits(group)).sum(),
            host_in_doubt: backend.hits_include_reclaim()
                && host::available_memory()? < peak_memory_bytes + HOST_SLACK,
            peak_processes: host::read_number(pids.join("pids.peak"))?,
            process_limit: host::read_number(pids.join("pids.max"))?,
        })
    }

    /// Only a jail is certain to be counted in full: version 1 counts a kill in its victim's own group.
    pub fn memory_kills(self) -> Result<u64> {
        let file = self.cgroups.backend().files().memory_events;
        let kills = host::field(&host::read(self.work(Controller::Memory)?.join(file))?, "oom_kill ");
        kills.ok_or_else(|| other(format_args!("{file} lacks oom_kill")))
    }

    /// Opens the files that give the memory in use, its kinds, and the processor time.
    pub fn open_statistics(self) -> Result<[File; 3]> {
        let ControlFiles { memory_usage: usage, cpu_times: time, .. } = self.cgroups.backend().files();
        let memory = self.work(Controller::Memory)?;
        let cpu = self.cgroups.require(Controller::CpuAccounting)?.join(self.slot.to_string());
        let open = |path: PathBuf| File::open(&path).step(format_args!("open {}", path.display()));
        Ok([open(memory.join(usage))?, open(memory.join("memory.stat"))?, open(cpu.join(time))?])
    }

    fn memory_in_use(self) -> Result<u64> {
        let ControlFiles { memory_usage: total, inactive_cache: idle, .. } = self.cgroups.backend().files();
        let work = self.work(Controller::Memory)?;
        let idle = host::field(&host::read(work.join("memory.stat"))?, idle)
            .ok_or_else(|| other(format_args!("memory.stat lacks {idle}")))?;
        Ok(host::read_number(work.join(total))?.saturating_sub(idle))
    }

    fn work(self, controller: Controller) -> Result<PathBuf> {
        Ok(self.cgroups.require(controller)?.join(self.slot.to_string()).join(WORK))
    }
}

/// A sandbox is pinned to as many CPUs as its quota pays for, so its threads queue without ever being
/// throttled. Only counting them shows that it wants more.
fn count_runnable(work: &Path, backend: &dyn CgroupBackend) -> Result<u64> {
    let threads = members::threads(work, backend).step("list the sandbox's threads")?;
    let runnable =
        |id: &&u32| fs::read(format!("/proc/{id}/task/{id}/stat")).is_ok_and(|stat| is_runnable(&stat));
    Ok(threads.iter().take(MAX_THREADS).filter(runnable).count() as u64)
}

/// The line holds a name that the guest chose, in brackets. Only the kernel's part after it is looked at.
fn is_runnable(stat: &[u8]) -> bool {
    stat.rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" R "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_state() {
        assert!(is_runnable(b"7 (a) S \xff) R 1 7"));
        assert!(!is_runnable(b"7 (a) R ) S 1 7"));
    }
}

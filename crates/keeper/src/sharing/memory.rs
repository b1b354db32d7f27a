//! Memory. The project that holds more than its share loses its largest sandbox.
//!
//! The kernel's own choice is no use: it goes by the size of processes, and a tmpfs belongs to none. So the
//! limit on all slots together is one at which the kernel holds allocations up and kills nothing. Limits on
//! single slots stay as they are, since one that was a moment out of date would kill.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use forkyard_protocol::sharing::Resource;
use forkyard_share::room;

use super::INTERVAL;
use super::budget::HostBudget;
use super::members::{Holdings, SlotShares};
use crate::cgroup::{CgroupBackend, files};
use crate::error::{ErrorContext, Result, Unless, other};
use crate::host::{self, GIB, MIB};

/// How fast sandboxes are taken to allocate, in bytes a millisecond. With less free, readings come sooner.
const FILL_RATE: u64 = 4 * GIB / 1000;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// How long the kernel may take to free what an evicted sandbox held.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// Whoever lowers a limit drops the cached files that are over it, and the keeper must not spend long on that.
const MAX_RECLAIM: u64 = 32 * MIB;

pub struct MemorySharing {
    backend: &'static dyn CgroupBackend,
    top: PathBuf,
    ancestors: Vec<PathBuf>,
    meminfo: PathBuf,
    /// As of the last reading.
    pub budget: HostBudget,
    last_eviction: Option<Instant>,
    /// Whether allocations are being held up, and so the kernel has dropped all that it can.
    is_stalled: bool,
}

impl MemorySharing {
    pub fn open(backend: &'static dyn CgroupBackend, top: &Path, proc: &Path) -> Result<Self> {
        backend.stall_at_memory_limit(top)?;
        let mut memory = Self {
            backend,
            top: top.to_owned(),
            ancestors: files::ancestors_with(top, backend.files().memory_limits[0]),
            meminfo: proc.join("meminfo"),
            budget: HostBudget::default(),
            last_eviction: None,
            is_stalled: false,
        };
        memory.limit_all().map(|()| memory)
    }

    /// Gives the time until the next reading.
    pub fn balance(&mut self, members: &mut SlotShares) -> Result<Duration> {
        self.limit_all()?;
        let HostBudget { held, capacity, reserve, .. } = self.budget;
        // Sandboxes that together hold less than the reserve are not what the host is short by.
        if held > reserve && room(held, self.budget.free()) == 0 {
            let holdings = self.holdings(members)?;
            // What is on its way back must not cost a second sandbox.
            let releasing = self.last_eviction.is_some_and(|at| at.elapsed() < RELEASE_TIMEOUT);
            let staying = if releasing { holdings.total() } else { held };
            let largest = holdings.largest().map_or(0, |project| project.held);
            if staying > reserve && room(largest, capacity.saturating_sub(staying)) == 0 {
                members.evict_largest(Resource::Memory, &holdings)?;
                self.last_eviction = Some(Instant::now());
            }
        }
        let until_full = Duration::from_millis((self.budget.free() + reserve / 2) / FILL_RATE / 2);
        Ok(until_full.clamp(SHORTEST_INTERVAL, INTERVAL))
    }

    pub fn holdings(&self, members: &mut SlotShares) -> Result<Holdings> {
        members.measure(|slot, _| self.held_in(&self.top.join(slot.to_string())))
    }

    fn limit_all(&mut self) -> Result<()> {
        self.is_stalled = self.backend.is_stalled(&self.top)?;
        self.budget = self.measure()?;
        let HostBudget { held, capacity, reserve, .. } = self.budget;
        let file = self.top.join(self.backend.files().memory_limits[0]);
        let current = files::number(&file)?.unwrap_or(u64::MAX);
        // Half of the reserve is the time in which to act. A limit below what is held would stall everyone.
        let with_caches = files::number(&self.top.join(self.backend.files().memory_usage))?.unwrap_or(0);
        let lowest = (held + reserve / 2).max(with_caches.saturating_sub(MAX_RECLAIM.max(reserve / 8)));
        let wanted = (capacity.max(reserve) + reserve / 2).max(current.min(lowest));
        if wanted.abs_diff(current) > reserve / 16 {
            // Version 1 refuses if it cannot drop enough cached files at once.
            let set = host::try_set(file, wanted).unless(ErrorKind::ResourceBusy);
            set.step("limit the memory of all sandboxes")?;
        }
        Ok(())
    }

    fn measure(&self) -> Result<HostBudget> {
        let held = self.held_in(&self.top)?.unwrap_or(0);
        let meminfo = host::read(&self.meminfo)?;
        let field =
            |name| host::field(&meminfo, name).ok_or_else(|| other(format_args!("meminfo lacks {name}")));
        let (total, available) = (field("MemTotal:")? * 1024, field("MemAvailable:")? * 1024);
        let mut budget = HostBudget::under(total, total.saturating_sub(available), held, reserve(total));
        for group in &self.ancestors {
            for name in self.backend.files().memory_limits {
                if let Some(limit) = files::number(&group.join(name))?.filter(|limit| *limit < total) {
                    let used = self.held_in(group)?.unwrap_or(0);
                    budget = budget.tighter(HostBudget::under(limit, used, held, reserve(limit)));
                }
            }
        }
        Ok(budget)
    }

    /// What the kernel could not take back from a group.
    fn held_in(&self, group: &Path) -> Result<Option<u64>> {
        let usage = || files::number(&group.join(self.backend.files().memory_usage));
        let (Some(before), Some(stat), Some(after)) =
            (usage()?, files::read(&group.join("memory.stat"))?, usage()?)
        else {
            return Ok(None);
        };
        let listed = self.backend.files().reclaimable.iter().filter_map(|name| host::field(&stat, name));
        let unlisted = if self.is_stalled { None } else { self.backend.unlisted_cache(group)? };
        let droppable = listed.chain(unlisted);
        // A cache that grows or goes between two reads must not pass for memory that is held.
        Ok(Some(before.min(after).saturating_sub(droppable.sum())))
    }
}

fn reserve(limit: u64) -> u64 {
    (limit / 32).max((limit / 4).min(256 * MIB))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::Unified;

    const MEMINFO: (&str, &str) =
        ("meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\n");

    fn mib(count: u64) -> String {
        format!("{}\n", count * MIB)
    }

    fn unified(pod_max: &str, pod_high: &str) -> (HostBudget, u64) {
        let stat = format!(
            "shmem {}inactive_file {}active_file {}slab_reclaimable {}",
            mib(90),
            mib(5),
            mib(3),
            mib(2)
        );
        let root = files::tree(&[
            MEMINFO,
            ("pod/memory.max", pod_max),
            ("pod/memory.high", pod_high),
            ("pod/memory.current", &mib(210)),
            ("pod/memory.stat", &stat),
            ("pod/own/memory.max", "max\n"),
            ("pod/own/memory.high", "max\n"),
            ("pod/own/top/memory.high", "max\n"),
            ("pod/own/top/memory.current", &mib(110)),
            ("pod/own/top/memory.stat", &stat),
        ]);
        let top = root.path().join("pod/own/top");
        let memory = MemorySharing::open(&Unified, &top, root.path()).unwrap();
        (memory.budget, host::read_number(top.join("memory.high")).unwrap() / MIB)
    }

    #[test]
    fn with_no_limit_above_them_sandboxes_get_what_the_host_has_available_less_a_reserve() {
        let (budget, high) = unified("max\n", "max\n");
        assert_eq!((budget.held, budget.free()), (100 * MIB, (8192 - 512) * MIB));
        assert_eq!(high, 100 + 8192 - 256);
    }

    #[test]
    fn the_tightest_limit_of_any_ancestor_counts() {
        for (max, high) in [(mib(1024), "max\n".to_owned()), (mib(2048), mib(1024))] {
            let (budget, high) = unified(&max, &high);
            assert_eq!(budget.free(), (1024 - 256 - 200) * MIB);
            assert_eq!(high, 1024 - 100 - 128);
        }
    }
}

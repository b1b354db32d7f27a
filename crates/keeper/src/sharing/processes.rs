//! Process ids. A project's room is divided among its slots ahead of use, so its own `fork` fails first.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use forkyard_protocol::Slot;
use forkyard_protocol::sharing::Resource;
use forkyard_share::room;

use super::budget::{Exhaustion, HostBudget, headroom};
use super::members::{Holdings, SlotShare, SlotShares};
use super::process_limits::ProcessLimits;
use crate::cgroup::{MAX_PROCESSES, WORK, files};
use crate::error::{Result, other};
use crate::host;

const MAX_PARTS: u64 = 32;
/// Processes can move between sandboxes with no change in their total.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// Once ids have wrapped round, the kernel gives out none below this.
const LOW_IDS: u64 = 300;
pub struct ProcessSharing {
    top: PathBuf,
    ancestors: Vec<PathBuf>,
    proc: PathBuf,
    /// As of the last reading.
    pub budget: HostBudget,
    /// What the slots' limits were last worked out from, and when.
    divided: Option<(HostBudget, u64, Instant)>,
    exhaustion: Exhaustion,
}

impl ProcessSharing {
    pub fn open(top: &Path, proc: &Path) -> Result<Self> {
        let mut processes = Self {
            top: top.to_owned(),
            ancestors: files::ancestors_with(top, "pids.max"),
            proc: proc.to_owned(),
            budget: HostBudget::default(),
            divided: None,
            exhaustion: Exhaustion::default(),
        };
        processes.limit_all().map(|()| processes)
    }

    pub fn balance(&mut self, members: &mut SlotShares) -> Result<()> {
        self.limit_all()?;
        if self.exhaustion.is_lasting(self.budget) {
            let holdings = self.holdings(members)?;
            members.evict_largest(Resource::ProcessIds, &holdings)?;
        }
        let is_current = self.divided.is_some_and(|(budget, generation, at)| {
            generation == members.generation
                && !self.budget.differs_from(budget)
                && at.elapsed() < REFRESH_INTERVAL
        });
        if !is_current {
            self.divide(members)?;
            self.divided = Some((self.budget, members.generation, Instant::now()));
        }
        Ok(())
    }

    pub fn holdings(&self, members: &mut SlotShares) -> Result<Holdings> {
        for (slot, member) in &mut members.slots {
            if member.frozen_processes.is_none()
                && members.activity.is_paused(*slot)
                && members.cgroups.slot(*slot).is_paused()
            {
                let group = self.group(*slot);
                member.frozen_processes = count(&group)?.zip(count(&group.join(WORK))?);
            }
        }
        members.measure(|slot, member| {
            member.frozen_processes.map_or_else(|| count(&self.group(slot)), |(all, _)| Ok(Some(all)))
        })
    }

    fn divide(&self, members: &mut SlotShares) -> Result<()> {
        // No project has more slots than this, which may count some that have been halted since.
        let parts = MAX_PARTS.min(members.assignments().count() as u64);
        let least = headroom(room(self.budget.held, self.budget.free()), parts, 0, 1);
        let mut is_plentiful = true;
        for (slot, member) in members.slots.iter_mut().filter(|(_, member)| member.tenant.is_some()) {
            if member.processes.is_none() {
                member.processes = ProcessLimits::read(&self.group(*slot))?;
            }
            is_plentiful &= member.processes.is_none_or(|limits| limits.is_nominal() && limits.slot <= least);
        }
        if is_plentiful {
            return Ok(());
        }
        // Guests go on forking meanwhile, so every limit comes from this one reading and no later one.
        let holdings = self.holdings(members)?;
        let free = self.budget.free().min(self.budget.capacity.saturating_sub(holdings.total()));
        for (slot, held, project) in holdings.assigned() {
            let group = self.group(slot);
            let Some(SlotShare { processes: Some(limits), frozen_processes, .. }) =
                members.slots.get_mut(&slot)
            else {
                continue;
            };
            let working = frozen_processes
                .map_or_else(|| count(&group.join(WORK)), |(_, working)| Ok(Some(working)))?;
            let Some(working) = working else { continue };
            let part = |held_by_project| project.headroom(room(held_by_project, free), held, MAX_PARTS);
            // The agent is refused later than the commands, so that it can still start one that ends them.
            let wanted =
                limits.with_room(working.min(held) + part(project.held), held + part(project.held / 2));
            limits.change(&group, wanted)?;
        }
        Ok(())
    }

    fn limit_all(&mut self) -> Result<()> {
        self.budget = self.measure()?;
        // The margin lets a launch get as far as being refused by name.
        let wanted = (self.budget.capacity + self.budget.reserve / 4).min(MAX_PROCESSES);
        let file = self.top.join("pids.max");
        if files::number(&file)? != Some(wanted) {
            host::set(file, wanted)?;
        }
        Ok(())
    }

    fn measure(&self) -> Result<HostBudget> {
        let current = |group: &Path| host::read_number(group.join("pids.current"));
        let setting = |name| host::read_number(self.proc.join("sys/kernel").join(name));
        let held = current(&self.top)?;
        let under = |limit: u64, used: u64| {
            let reserve = (limit / 8).max((limit / 4).min(256)).min(8192);
            // The server's threads come and go within the first half of the reserve, at no cost to sandboxes.
            HostBudget::under(limit, used.saturating_sub(reserve / 2), held, reserve)
        };
        let load = host::read(self.proc.join("loadavg"))?;
        let threads = load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok());
        let threads = threads.ok_or_else(|| other("loadavg lacks the number of threads"))?;
        let mut budget =
            under(setting("pid_max")?.saturating_sub(LOW_IDS).min(setting("threads-max")?), threads);
        for group in &self.ancestors {
            if let Some(limit) = files::number(&group.join("pids.max"))? {
                budget = budget.tighter(under(limit, current(group)?));
            }
        }
        Ok(budget)
    }

    fn group(&self, slot: Slot) -> PathBuf {
        self.top.join(slot.to_string())
    }
}

fn count(group: &Path) -> Result<Option<u64>> {
    files::number(&group.join("pids.current"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit on all slots, which hold 1,000 of the host's 4,000 threads.
    fn limit_on_all(pid_max: &str, threads_max: &str, pod_max: &str) -> u64 {
        let root = files::tree(&[
            ("loadavg", "0.10 0.20 0.30 2/4000 77\n"),
            ("sys/kernel/pid_max", pid_max),
            ("sys/kernel/threads-max", threads_max),
            ("pod/pids.max", pod_max),
            ("pod/pids.current", "1020\n"),
            ("pod/own/pids.max", "max\n"),
            ("pod/own/top/pids.max", ""),
            ("pod/own/top/pids.current", "1000\n"),
        ]);
        let top = root.path().join("pod/own/top");
        ProcessSharing::open(&top, root.path()).unwrap();
        host::read_number(top.join("pids.max")).unwrap()
    }

    #[test]
    fn sandboxes_leave_room_under_the_tightest_of_the_kernels_limits() {
        assert_eq!(limit_on_all("32300\n", "200000\n", "max\n"), 32_000 - 3000 - 1000);
        assert_eq!(limit_on_all("4194304\n", "32000\n", "max\n"), 32_000 - 3000 - 1000);
        assert_eq!(limit_on_all("4194304\n", "200000\n", "2048\n"), 2048 - 192);
    }
}

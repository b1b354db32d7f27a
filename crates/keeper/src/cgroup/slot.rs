//! One slot's groups, from taking them to removing them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use forkyard_linux::process::{Child, ForkOptions};
use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{Limits, SlotUsage};
use rustix::io::Errno;

use super::limits::GroupLimits;
use super::{Cgroups, Controller, Hierarchy, files, members, remove_tree};
use crate::error::{ErrorContext, Result, Unless, other};
use crate::host;

const AGENT: &str = "agent";
pub const WORK: &str = "work";

/// How many leaves the agent may have beyond one for each process.
pub const SPARE_LEAVES: u64 = 1024;

#[derive(Clone, Copy)]
pub struct SlotGroup<'a> {
    pub(super) cgroups: &'a Cgroups,
    pub slot: Slot,
}

/// Where in a slot a process starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotPlace {
    /// Possible only until the slot is divided.
    Slot,
    Agent,
    /// For a jail, whose guest makes its leaves in a kernel of its own.
    Work,
}

impl SlotGroup<'_> {
    /// Fails, having made nothing, if the slot is taken.
    pub fn take(self) -> Result<()> {
        let made = fs::create_dir(self.first()).unless(ErrorKind::AlreadyExists);
        let made = made.step(format_args!("take slot {}", self.slot))?;
        made.ok_or_else(|| other(format_args!("slot {} is taken", self.slot)))
    }

    /// Completes the slot's own group, and limits it.
    pub fn limit(self, limits: Limits) -> Result<()> {
        self.hierarchies()
            .try_for_each(|(hierarchy, group)| self.make(hierarchy, &group, GroupLimits::of_slot(limits)))
    }

    /// Makes `work`, and any group for the agent.
    pub fn divide(self, limits: Limits) -> Result<()> {
        for (hierarchy, group) in self.divided() {
            self.cgroups.backend().enable_children(&group)?;
            if self.cgroups.backend().needs_agent_group() {
                host::ensure_directory(group.join(AGENT), 0o755)?;
            }
            self.make(hierarchy, &group.join(WORK), GroupLimits::of_work(limits))?;
        }
        Ok(())
    }

    /// Lets the guest's root make leaves in `work`, but change no limit.
    pub fn delegate(self, limits: Limits, guest_root: u32) -> Result<()> {
        let max_leaves = u64::from(limits.processes) + SPARE_LEAVES;
        for (_, group) in self.divided() {
            let work = group.join(WORK);
            self.cgroups.backend().delegate(&group, &work, max_leaves, guest_root)?;
            files::hand_over(&work, guest_root)?;
        }
        Ok(())
    }

    /// The `work` directories, the one with the memory controller first.
    pub fn work_directories(self) -> Vec<PathBuf> {
        self.divided().map(|(_, group)| group.join(WORK)).collect()
    }

    /// Forks a child into the slot. Its `body` is told whether it got there.
    pub fn fork(
        self,
        place: SlotPlace,
        options: ForkOptions<'_>,
        body: impl FnOnce(Result<()>),
    ) -> Result<Child> {
        let groups = self.hierarchies().map(|(hierarchy, group)| match place {
            SlotPlace::Agent if self.cgroups.backend().needs_agent_group() => group.join(AGENT),
            SlotPlace::Work if hierarchy.is_divided() => group.join(WORK),
            _ => group,
        });
        self.cgroups.backend().fork(self.slot, &Vec::from_iter(groups), options, Box::new(body))
    }

    /// Kills every process in the slot, and waits until all have gone.
    pub fn kill(self) -> Result<()> {
        // PID 1 takes its whole namespace along, faster than any of it can fork.
        let agent = self.agent_group();
        let killed = members::list_own(&agent)
            .and_then(|init| members::kill_batch(&agent, init))
            .and_then(|()| members::kill(&self.first()));
        killed.step(format_args!("kill the processes in slot {}", self.slot))
    }

    /// Has the slot's PID 1 killed, and so all the rest, without waiting. The slot stays taken.
    pub fn kill_init(self) -> Result<()> {
        let (agent, slot) = (self.agent_group(), self.first());
        let kill = || {
            // A jail's is in `work`, and cannot outlive any of the engine's programs.
            if members::signal_batch(&agent, members::list_own(&agent)?)?.is_empty() {
                members::signal_batch(&slot, members::list(&slot)?)?;
            }
            io::Result::Ok(())
        };
        kill().step(format_args!("kill the first process in slot {}", self.slot))
    }

    /// Opens the agent's directory in `/proc`. Fails with `ESRCH` if the host runs none for the slot.
    pub fn open_agent(self) -> io::Result<File> {
        let group = self.agent_group();
        let pid = *members::list_own(&group)?.first().ok_or(Errno::SRCH)?;
        let process = File::open(format!("/proc/{pid}"))?;
        // A number that is still listed had not passed to a stranger when it was opened.
        if members::list_own(&group)?.contains(&pid) { Ok(process) } else { Err(Errno::SRCH.into()) }
    }

    /// A number that differs each time the slot is taken.
    pub fn inode(self) -> Option<u64> {
        fs::metadata(self.first()).ok().map(|group| group.ino())
    }

    pub fn usage(self) -> Result<SlotUsage> {
        let Some(group) = self.with_controller(Controller::CpuAccounting).filter(|group| group.exists())
        else {
            return Ok(SlotUsage::default());
        };
        Ok(SlotUsage { cpu_ms: self.cgroups.backend().cpu_ms(&group)? })
    }

    /// Frees the slot. The group that marks it as taken goes last.
    pub fn remove(self) -> Result<()> {
        self.hierarchies().rev().try_for_each(|(_, group)| remove_tree(&group))
    }

    pub fn processes(self) -> Result<BTreeSet<i32>> {
        members::list(&self.first()).step(format_args!("list the processes in slot {}", self.slot))
    }

    fn make(self, hierarchy: &Hierarchy, group: &Path, limits: GroupLimits) -> Result<()> {
        host::ensure_directory(group, 0o755)?;
        let mut controllers = hierarchy.controllers.iter();
        controllers.try_for_each(|controller| limits.apply(group, self.cgroups.backend(), *controller))
    }

    pub(super) fn with_controller(self, controller: Controller) -> Option<PathBuf> {
        self.cgroups.group(controller).map(|group| group.join(self.slot.to_string()))
    }

    pub(super) fn first(self) -> PathBuf {
        self.cgroups.first().join(self.slot.to_string())
    }

    fn agent_group(self) -> PathBuf {
        Some(self.first().join(AGENT)).filter(|own| own.exists()).unwrap_or_else(|| self.first())
    }

    fn divided(&self) -> impl Iterator<Item = (&Hierarchy, PathBuf)> {
        self.hierarchies().filter(|(hierarchy, _)| hierarchy.is_divided())
    }

    fn hierarchies(&self) -> impl DoubleEndedIterator<Item = (&Hierarchy, PathBuf)> {
        self.cgroups
            .hierarchies
            .iter()
            .map(|hierarchy| (hierarchy, hierarchy.path.join(self.slot.to_string())))
    }
}

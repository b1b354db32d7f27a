//! Which slot is whose, and what each project's slots hold together.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::rc::Rc;

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::FailureKind;
use forkyard_protocol::sharing::{Eviction, Resource, Tenant};

use super::activity::SlotActivity;
use super::budget::headroom;
use super::process_limits::ProcessLimits;
use super::slot_io::{DISKS, SlotIo};
use crate::cgroup::Cgroups;
use crate::error::{Result, failure};
use crate::unmounts::{Unmounts, hold_root};

#[derive(Default)]
pub struct SlotShare {
    /// Tells this use of the slot from the next.
    inode: u64,
    /// Absent for tools and prepared sandboxes, which count as one project.
    pub tenant: Option<Tenant>,
    eviction: Option<Eviction>,
    pub processes: Option<ProcessLimits>,
    /// While it is paused: how many it has in all, and how many of those are its commands'.
    pub frozen_processes: Option<(u64, u64)>,
    pub terminals: Option<TerminalTable>,
    pub disks: [SlotIo; DISKS],
}

/// A sandbox's terminals.
#[derive(Default)]
pub struct TerminalTable {
    pub numbers: BTreeSet<u32>,
    /// Unknown until it has been set, since an earlier keeper may have lowered it.
    pub limit: Option<u32>,
}

pub struct SlotShares {
    pub cgroups: Cgroups,
    pub slots: BTreeMap<Slot, SlotShare>,
    /// Counts the assignments, each of which changes how a project's room is divided.
    pub generation: u64,
    pub activity: SlotActivity,
    unmounts: Rc<Unmounts>,
}

impl SlotShares {
    pub fn new(cgroups: Cgroups, unmounts: Rc<Unmounts>) -> Self {
        Self { cgroups, slots: BTreeMap::new(), generation: 0, activity: SlotActivity::default(), unmounts }
    }

    pub fn assign(&mut self, slot: Slot, tenant: Tenant, terminals: Option<TerminalTable>) -> Result<()> {
        let missing = || failure(FailureKind::Missing, format_args!("slot {slot} is not taken"));
        let inode = self.cgroups.slot(slot).inode().ok_or_else(missing)?;
        self.slots.insert(slot, SlotShare { inode, tenant: Some(tenant), terminals, ..SlotShare::default() });
        self.generation += 1;
        Ok(())
    }

    pub fn assignments(&self) -> impl Iterator<Item = (Slot, Tenant)> {
        self.slots.iter().filter_map(|(slot, member)| Some((*slot, member.tenant?)))
    }

    /// Catches up with launches and halts, which happen in other processes.
    pub fn refresh(&mut self) -> Result<()> {
        let taken = self.cgroups.inodes()?;
        self.slots.retain(|slot, member| taken.get(slot) == Some(&member.inode));
        for (slot, inode) in taken {
            self.slots.entry(slot).or_insert_with(|| SlotShare { inode, ..SlotShare::default() });
        }
        Ok(())
    }

    /// Leaves out the slots that are gone, and those that have been evicted and soon will be.
    pub fn measure(
        &mut self,
        mut held: impl FnMut(Slot, &mut SlotShare) -> Result<Option<u64>>,
    ) -> Result<Holdings> {
        self.refresh()?;
        let mut holdings = Holdings::default();
        for (slot, member) in self.slots.iter_mut().filter(|(_, member)| member.eviction.is_none()) {
            if let Some(held) = held(*slot, member)? {
                holdings.add(member.tenant, *slot, held);
            }
        }
        Ok(holdings)
    }

    /// Ends the largest sandbox of the project that holds the most. The server then stops its session.
    pub fn evict_largest(&mut self, resource: Resource, holdings: &Holdings) -> Result<()> {
        let Some(project) = holdings.largest() else { return Ok(()) };
        let Some(&(slot, held)) = project.slots.iter().max_by_key(|(_, held)| *held) else { return Ok(()) };
        self.end(slot, format_args!("the host is short of {resource}, and its project holds the most"))?;
        let eviction = Eviction { resource, held_by_project: project.held, held_by_sandbox: held };
        self.slots.entry(slot).and_modify(|member| member.eviction = Some(eviction));
        Ok(())
    }

    pub fn end(&self, slot: Slot, reason: std::fmt::Arguments<'_>) -> Result<()> {
        // Standard error may be a pipe that died with the server.
        let _ = writeln!(io::stderr(), "forkyard-keeper: ending the sandbox in slot {slot}: {reason}");
        let group = self.cgroups.slot(slot);
        // Otherwise it would give nothing back until it had synced the whole pool.
        drop(hold_root(group.processes().unwrap_or_default()).and_then(|root| self.unmounts.defer(root)));
        // On cgroup version 1 a paused process cannot die.
        group.kill_init().and_then(|()| group.thaw())
    }

    pub fn eviction(&self, slot: Slot) -> Option<Eviction> {
        let member = self.slots.get(&slot)?;
        // Until the slot is taken again, the answer also outlasts a halt.
        member.eviction.filter(|_| self.cgroups.slot(slot).inode().is_none_or(|inode| inode == member.inode))
    }
}

#[derive(Default)]
pub struct Holdings(BTreeMap<Option<Tenant>, ProjectHolding>);

#[derive(Default)]
pub struct ProjectHolding {
    pub held: u64,
    pub slots: Vec<(Slot, u64)>,
}

impl Holdings {
    fn add(&mut self, tenant: Option<Tenant>, slot: Slot, held: u64) {
        let project = self.0.entry(tenant).or_default();
        project.held += held;
        project.slots.push((slot, held));
    }

    pub fn of(&self, tenant: Option<Tenant>) -> u64 {
        self.0.get(&tenant).map_or(0, |project| project.held)
    }

    pub fn total(&self) -> u64 {
        self.0.values().map(|project| project.held).sum()
    }

    pub fn largest(&self) -> Option<&ProjectHolding> {
        self.0.values().max_by_key(|project| project.held)
    }

    /// Each slot that has a project, with that project and what the slot holds.
    pub fn assigned(&self) -> impl Iterator<Item = (Slot, u64, &ProjectHolding)> {
        let projects = self.0.iter().filter(|(tenant, _)| tenant.is_some());
        projects
            .flat_map(|(_, project)| project.slots.iter().map(move |(slot, held)| (*slot, *held, project)))
    }
}

impl ProjectHolding {
    /// The part of `room` for a slot that holds `held`. Beyond `max_parts` sandboxes the parts overlap,
    /// since smaller ones would refuse ordinary bursts.
    pub fn headroom(&self, room: u64, held: u64, max_parts: u64) -> u64 {
        headroom(room, max_parts.min(self.slots.len() as u64), held, self.held)
    }
}

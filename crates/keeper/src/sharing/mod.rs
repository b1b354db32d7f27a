//! Sharing the kernel's resources among projects, by [the rule](forkyard_share).
//!
//! A project can have no cgroup of its own: a prepared sandbox runs before it has a project, and a group
//! cannot move. So there are two lines of defence. The group that holds all slots has limits that leave a
//! reserve to the server, the keeper and the host, and the kernel enforces those at all times. Within them
//! the keeper adds up each project's slots between requests, and moves the limits of single slots.
//!
//! All this runs in the keeper's main process, which a shortage cannot keep from forking. So nothing here
//! waits for a guest, and each job takes at most a twentieth of that process's time.

mod activity;
mod bandwidth;
mod budget;
mod leaves;
mod members;
mod memory;
mod pace;
mod process_limits;
mod processes;
mod slot_io;
mod terminals;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{FailureKind, Request};
use forkyard_protocol::sharing::{Eviction, HostMemory, Resource, Tenant};
use forkyard_share::room;

use self::bandwidth::BandwidthSharing;
use self::budget::HostBudget;
use self::leaves::LeafAudit;
use self::members::{Holdings, SlotShares, TerminalTable};
use self::memory::MemorySharing;
use self::pace::JobTimer;
use self::processes::ProcessSharing;
use self::terminals::TerminalSharing;
pub use self::terminals::{MAX_TERMINALS, terminal_options};
use crate::cgroup::Controller;
use crate::claim::HostClaim;
use crate::error::{Result, failure};
use crate::host::MIB;
use crate::unmounts::Unmounts;

/// How often the host's totals are read. Slots are read only if those call for it.
const INTERVAL: Duration = Duration::from_millis(100);

/// The room that a project needs to start a sandbox: enough for a first small command.
const MEMORY_TO_START: u64 = 16 * MIB;
const PROCESSES_TO_START: u64 = 8;
/// It also needs one part in this many of what is free, so that starts are refused well before a sandbox is ended.
const START_SHARE: u64 = 3;

pub struct Sharing {
    members: SlotShares,
    /// The slots that ran before this keeper, and have yet to be assigned again.
    inherited: BTreeSet<Slot>,
    memory: (JobTimer, MemorySharing),
    processes: (JobTimer, ProcessSharing),
    terminals: (JobTimer, TerminalSharing),
    bandwidth: (JobTimer, BandwidthSharing),
    leaves: (JobTimer, LeafAudit),
}

impl Sharing {
    /// `devices` are the pools' loop devices.
    pub fn open(claim: &HostClaim, devices: &[&Path], unmounts: Rc<Unmounts>) -> Result<Self> {
        let cgroups = &claim.cgroups;
        let proc = Path::new("/proc");
        Ok(Self {
            members: SlotShares::new(cgroups.clone(), unmounts),
            inherited: cgroups.slots()?.into_iter().collect(),
            memory: (
                JobTimer::new(),
                MemorySharing::open(cgroups.backend(), cgroups.require(Controller::Memory)?, proc)?,
            ),
            processes: (JobTimer::new(), ProcessSharing::open(cgroups.require(Controller::Pids)?, proc)?),
            terminals: (JobTimer::new(), TerminalSharing::new(claim.block)),
            bandwidth: (JobTimer::new(), BandwidthSharing::open(cgroups, devices)?),
            leaves: (JobTimer::new(), LeafAudit::default()),
        })
    }

    /// Counts a slot as the tenant's from now on. Refuses an extra one if the tenant has no room for it.
    pub fn assign(&mut self, slot: Slot, tenant: Tenant, is_extra: bool) -> Result<()> {
        // One that has just been launched has no terminal, and its limit has not been lowered.
        let unused = TerminalTable { numbers: BTreeSet::new(), limit: Some(MAX_TERMINALS) };
        self.members.assign(slot, tenant, is_extra.then_some(unused))?;
        // These run as soon as this request is answered, and so ahead of the sandbox's first command.
        self.processes.0.run_soon();
        self.terminals.0.run_soon();
        if self.inherited.remove(&slot) {
            self.bandwidth.1.lift(slot)?;
        }
        if !is_extra {
            return Ok(());
        }
        let (memory, processes, members) = (&self.memory.1, &self.processes.1, &mut self.members);
        admit(tenant, Resource::Memory, MEMORY_TO_START, memory.budget, || memory.holdings(members))?;
        admit(tenant, Resource::ProcessIds, PROCESSES_TO_START, processes.budget, || {
            processes.holdings(members)
        })
    }

    /// Refuses unless the tenant's share has room for that much more memory.
    pub fn admit_memory(&mut self, tenant: Tenant, bytes: u64) -> Result<()> {
        let (memory, members) = (&self.memory.1, &mut self.members);
        admit(tenant, Resource::Memory, bytes, memory.budget, || memory.holdings(members))
    }

    /// It must see each request before that is served.
    pub fn note(&mut self, request: &Request) {
        self.members.activity.note(request);
        if let Request::Wake { slot } = request {
            self.members.slots.entry(*slot).and_modify(|member| member.frozen_processes = None);
        }
    }

    /// Whether no slot can take more of anything before the next request.
    pub fn is_quiet(&self) -> bool {
        self.members.activity.is_quiet()
    }

    /// The slots that have a project. Some may have been halted since.
    pub fn assignments(&self) -> impl Iterator<Item = (Slot, Tenant)> {
        self.members.assignments()
    }

    pub fn memory(&self) -> HostMemory {
        let HostBudget { limit, .. } = self.memory.1.budget;
        HostMemory { total_bytes: limit, free_bytes: self.memory.1.budget.free() }
    }

    pub fn eviction(&self, slot: Slot) -> Option<Eviction> {
        self.members.eviction(slot)
    }

    /// Does the jobs that are due, and says how long it is until the next one.
    pub fn balance(&mut self, log_error: impl Fn(Result<()>)) -> Duration {
        let members = &mut self.members;
        let next = [
            self.memory.0.run(&log_error, || self.memory.1.balance(members)),
            self.processes.0.run(&log_error, || self.processes.1.balance(members).map(|()| INTERVAL)),
            self.terminals.0.run(&log_error, || self.terminals.1.balance(members).map(|()| INTERVAL)),
            self.bandwidth.0.run(&log_error, || self.bandwidth.1.balance(members).map(|()| 5 * INTERVAL)),
            self.leaves.0.run(&log_error, || self.leaves.1.audit(members).map(|()| INTERVAL)),
        ];
        next.into_iter().min().map_or(INTERVAL, |next| next.saturating_duration_since(Instant::now()))
    }
}

fn admit(
    tenant: Tenant,
    resource: Resource,
    needed: u64,
    budget: HostBudget,
    measure: impl FnOnce() -> Result<Holdings>,
) -> Result<()> {
    let needed = needed.max(budget.free() / START_SHARE);
    // No project holds more than all of them, so most starts measure nothing.
    if room(budget.held, budget.free()) >= needed {
        return Ok(());
    }
    let held = measure()?.of(Some(tenant));
    if room(held, budget.free()) >= needed {
        return Ok(());
    }
    let message = format_args!(
        "the host is short of {resource}: this project's sandboxes hold {}, with {} left for all; \
         stop some of them, or try again later",
        resource.amount(held),
        resource.amount(budget.free()),
    );
    Err(failure(FailureKind::NoRoom, message))
}

//! Which slots are free, and which projects hold the others.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use forkyard_common::{Result, lock, refuse};
use forkyard_model::{Code, ProjectId};
use forkyard_protocol::Slot;
use forkyard_share::{Budget, BudgetCharge, Share, Shares};

use crate::costs::{SANDBOX_COST, no_capacity};

/// Kept from the projects, for the tools that unpack images and store what has stopped.
const RESERVED: u16 = 32;

#[derive(Debug)]
pub struct Slots {
    /// The slot that has been free longest goes first, so that the kernel has finished with its last user.
    free: Mutex<VecDeque<Slot>>,
    shares: Shares<ProjectId>,
    budget: Budget,
    permits: Mutex<HashMap<Slot, SlotPermit>>,
}

/// A project's right to run one sandbox or tool.
#[derive(Debug)]
#[must_use]
pub struct SlotPermit {
    _slot: Share<ProjectId>,
    _descriptors: BudgetCharge,
}

impl Slots {
    /// `prepared` sandboxes and standbys belong to no project until they are taken.
    pub fn new(budget: Budget, prepared: u16) -> Self {
        let shared = (Slot::COUNT - RESERVED).saturating_sub(prepared).max(RESERVED);
        Self {
            free: Mutex::new(Slot::all().collect()),
            shares: Shares::new("slots for sandboxes", shared.into()),
            budget,
            permits: Mutex::default(),
        }
    }

    /// Refuses a project that is at its share of the slots, or of what a sandbox costs the server.
    pub fn permit(&self, project: &ProjectId) -> Result<SlotPermit> {
        Ok(SlotPermit {
            _slot: self.shares.take(project, 1).map_err(no_capacity)?,
            _descriptors: self
                .budget
                .account(project)
                .part("slots")
                .take(SANDBOX_COST)
                .map_err(no_capacity)?,
        })
    }

    pub fn take(&self) -> Result<Slot> {
        match lock(&self.free).pop_front() {
            Some(slot) => Ok(slot),
            None => {
                refuse(Code::NoCapacity, format_args!("This server already runs {} sandboxes.", Slot::COUNT))
            }
        }
    }

    /// Keeps the permit until the slot is given back.
    pub fn assign(&self, slot: Slot, permit: SlotPermit) {
        lock(&self.permits).insert(slot, permit);
    }

    /// Counts a session's slot against its project, unless it has a permit. One from before a restart has none.
    pub fn count(&self, slot: Slot, project: &ProjectId) {
        lock(&self.permits).entry(slot).or_insert_with(|| SlotPermit {
            _slot: self.shares.assume(project, 1),
            _descriptors: self.budget.account(project).part("slots").assume(SANDBOX_COST),
        });
    }

    /// Takes a slot that was in use before this server started.
    pub fn reserve(&self, slot: Slot) {
        lock(&self.free).retain(|free| *free != slot);
    }

    /// The slot must have been halted, and no unfinished session's record may still name it.
    pub fn give_back(&self, slot: Slot) {
        lock(&self.permits).remove(&slot);
        lock(&self.free).push_back(slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(slots: &Slots, project: &ProjectId) -> Result<Slot> {
        let (permit, slot) = (slots.permit(project)?, slots.take()?);
        slots.assign(slot, permit);
        Ok(slot)
    }

    #[test]
    fn a_project_at_its_share_of_the_slots_leaves_some_for_others() {
        let (slots, hog) = (Slots::new(Budget::new(1 << 20, 1 << 40), 15), ProjectId::random());
        let held: Vec<_> = std::iter::from_fn(|| start(&slots, &hog).ok()).collect();
        assert_eq!(held.len(), 1800);
        assert!(start(&slots, &hog).unwrap_err().to_string().contains("slots for sandboxes"));

        slots.give_back(held[0]);
        slots.count(held[1], &hog);
        assert!(start(&slots, &hog).is_ok());
        assert!(start(&slots, &ProjectId::random()).is_ok());
    }
}

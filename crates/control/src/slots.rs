//! Which slots are free.

use std::collections::VecDeque;
use std::sync::Mutex;

use forkyard_protocol::Slot;
use forkyard_wire::Code;

use crate::error::{Result, refuse};
use crate::locks::lock;

/// The slot that has been free longest goes first, so that the kernel has finished with its last user.
#[derive(Debug)]
pub struct Slots(Mutex<VecDeque<Slot>>);

impl Slots {
    pub fn new() -> Self {
        Self(Mutex::new(Slot::all().collect()))
    }

    pub fn take(&self) -> Result<Slot> {
        match lock(&self.0).pop_front() {
            Some(slot) => Ok(slot),
            None => {
                refuse(Code::NoCapacity, format_args!("This server already runs {} sandboxes.", Slot::COUNT))
            }
        }
    }

    /// Takes a slot that was in use before this server started.
    pub fn reserve(&self, slot: Slot) {
        lock(&self.0).retain(|free| *free != slot);
    }

    /// The slot must have been halted, and no unfinished session's record may still name it.
    pub fn give_back(&self, slot: Slot) {
        lock(&self.0).push_back(slot);
    }
}

//! How a guest is joined to the gateway.

use std::net::Ipv4Addr;

use crate::engine::Kernel;
use crate::slot::{PORTABLE_ADDRESS, Slot};

/// A slot's link to the gateway.
#[derive(Clone, Copy, Debug)]
pub struct SlotLink {
    pub slot: Slot,
    pub is_translated: bool,
}

impl SlotLink {
    /// The link that the keeper makes and the server expects. A `kernel` of `None` is the host's.
    pub fn of(kernel: Option<Kernel>, slot: Slot) -> Self {
        Self { slot, is_translated: kernel == Some(Kernel::Gvisor) }
    }

    pub fn direct(slot: Slot) -> Self {
        Self { slot, is_translated: false }
    }

    /// For a guest whose memory may carry on in another slot, with sockets and programs that know its address.
    /// The gateway's ruleset exchanges [`PORTABLE_ADDRESS`] for the slot's in each packet.
    pub fn translated(slot: Slot) -> Self {
        Self { slot, is_translated: true }
    }

    /// The address that the guest has.
    pub fn guest_address(self) -> Ipv4Addr {
        if self.is_translated { PORTABLE_ADDRESS } else { self.slot.address() }
    }

    /// The interface group of the gateway's end, from which the ruleset learns the slot. Zero is the kernel's default.
    pub fn group(self) -> u32 {
        if self.is_translated { u32::from(self.slot.number()) + 1 } else { 0 }
    }
}

//! Slots: the numbered places in which sandboxes run.

use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// The range, with its prefix length, that holds the gateway and every guest.
///
/// It is the end of the benchmarking range (RFC 2544), which no real destination uses. It exists
/// only inside the gateway's and the guests' namespaces.
pub const GUEST_NETWORK: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 19, 240, 0), 20);

/// Every guest's router and name server.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 240, 1);

/// The address that every guest behind a [translated](crate::SlotLink::translated) link takes for its own.
pub const PORTABLE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 254);

/// Each link is a network of two, so all can use the same pair of hardware addresses.
pub const GATEWAY_HARDWARE_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const GUEST_HARDWARE_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// A place for one running sandbox or tool. Its number decides the id range, cgroup and address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct Slot(u16);

/// A slot number of [`Slot::COUNT`] or more.
#[derive(Debug, thiserror::Error)]
#[error("there is no slot {0}")]
pub struct NoSuchSlot(u16);

impl Slot {
    /// How many sandboxes and tools one server can run at once.
    pub const COUNT: u16 = 2047;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    pub fn number(self) -> u16 {
        self.0
    }

    /// The address by which the gateway knows the guest.
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(GATEWAY_ADDRESS.to_bits() + 1 + u32::from(self.0))
    }

    /// The inverse of [`Self::address`].
    pub fn of_address(address: Ipv4Addr) -> Option<Self> {
        let number = address.to_bits().checked_sub(GATEWAY_ADDRESS.to_bits() + 1)?;
        u16::try_from(number).ok()?.try_into().ok()
    }
}

impl TryFrom<u16> for Slot {
    type Error = NoSuchSlot;

    fn try_from(number: u16) -> Result<Self, NoSuchSlot> {
        if number < Self::COUNT { Ok(Self(number)) } else { Err(NoSuchSlot(number)) }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_has_its_own_address_in_the_guest_network() {
        let (network, prefix) = GUEST_NETWORK;
        for slot in Slot::all() {
            assert_eq!(Slot::of_address(slot.address()), Some(slot));
            assert_eq!(slot.address().to_bits() >> (32 - prefix), network.to_bits() >> (32 - prefix));
        }
        for address in [GATEWAY_ADDRESS, PORTABLE_ADDRESS] {
            assert_eq!(Slot::of_address(address), None);
            assert_eq!(address.to_bits() >> (32 - prefix), network.to_bits() >> (32 - prefix));
        }
    }

    #[test]
    fn a_number_past_the_last_slot_does_not_decode() {
        assert!(serde_json::from_str::<Slot>("2046").is_ok());
        assert!(serde_json::from_str::<Slot>("2047").is_err());
    }
}

//! Messages from the server to the keeper and to the agents.
//!
//! Both boundaries separate levels of trust: the keeper distrusts the server, and the server
//! distrusts every agent. So each type here checks its own invariants as it is decoded, and each
//! message has a named size cap.

pub mod agent;
pub mod datagram;
pub mod engine;
pub mod inspect;
pub mod keeper;
mod limits;
mod link;
pub mod log;
pub mod memory;
pub mod packet;
pub mod sensors;
pub mod sharing;
mod slot;
pub mod storage;
pub mod vm;
mod volume;

pub use forkyard_escape::{InvalidEscape, Name, defuse, steers_display};
pub use link::SlotLink;
pub use slot::{
    GATEWAY_ADDRESS, GATEWAY_HARDWARE_ADDRESS, GUEST_HARDWARE_ADDRESS, GUEST_NETWORK, PORTABLE_ADDRESS, Slot,
};

/// The longest path that Linux takes. It also bounds how deep any walk of a guest's files recurses.
pub const MAX_PATH_BYTES: usize = 4095;
/// What every guest calls itself.
pub const HOSTNAME: &str = "sandbox";

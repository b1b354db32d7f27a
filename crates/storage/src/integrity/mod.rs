//! Whether the records, the pools and the sealing key belong together.
//!
//! The records and both pools hold the same [stamp](forkyard_protocol::storage::Stamp): the key's fingerprint, and a generation that goes up at
//! each start. Between two starts, a witness outside the server's directory follows the records, and the records
//! name the volumes that the pools must have. All of that is compared before anything is written.

pub mod mismatch;
pub mod opening;
pub mod set_aside;
pub mod sweep;

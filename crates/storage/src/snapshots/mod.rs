//! Snapshots: taking, using, listing and removing them.

pub mod capture;
pub mod keeping;
pub mod lifetime;
pub mod queries;
pub mod removal;
pub mod replication;

//! Templates: names for snapshots. A snapshot that has one neither expires nor can be deleted.

pub mod build;
pub mod names;

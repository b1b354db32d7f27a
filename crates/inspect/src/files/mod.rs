//! Listing, reading, comparing and exporting the files of sandboxes and snapshots, without altering them.
//!
//! A tool sandbox does the reading, on volumes that are kept as they are meanwhile. It is trusted
//! no more than the guest that wrote them: all it says is capped, and its names are escaped again here.

pub mod browser;
pub mod export;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod path;
pub mod report;

//! The audit log.
//!
//! A request fills in its [trail](crate::Trail) in memory. Before it is answered it writes the finished entries, its own
//! among them, in small batches. One task writes those that nobody waits for. A clean stop writes the rest, with the
//! requests that are still under way.

pub mod log;
pub mod queue;
pub mod trail;

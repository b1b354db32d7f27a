//! A command's output on its way from the agent to its readers: the log, the spool file and the handle.

pub mod ending;
pub mod handle;
pub mod log;
pub mod running;
pub mod spool;

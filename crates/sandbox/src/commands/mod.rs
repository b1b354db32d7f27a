//! Commands.
//!
//! A command outlives the request that started it. One follower task copies its log from the agent
//! to a spool file and records its end; any number of readers then read that file at their own pace.

pub mod evidence;
pub mod follower;
pub mod runner;
pub mod spawn;

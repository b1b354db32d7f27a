//! A session for as long as it has an agent, and the way in for the calls that need one.

pub mod gauges;
pub mod ingress;
pub mod journal;
pub mod readings;
pub mod registry;
pub mod state;
pub mod transfer;

//! The one process that keeps root: pool, cgroups, links and launching.
//!
//! A server begins as root with one thread. It calls [`lock`], then [`spawn`], which executes the keeper, and then
//! [`confine_server`], after which the control socket is its only way to anything privileged.
//!
//! The keeper remembers nothing: what exists is read from the pools and the cgroups. So it can be
//! killed at any moment, and sandboxes carry on without it. Its working directory is `DIR/keeper`,
//! and every relative path in this crate starts there.

mod ceilings;
mod cgroup;
mod claim;
mod config;
mod confine;
mod container;
mod daemon;
mod data_dir;
mod doctor;
mod engines;
mod error;
mod executable;
mod forecasts;
mod host;
mod ids;
mod mounts;
mod network;
mod pidfd;
mod plan;
mod pool;
mod report;
mod requests;
mod seccomp;
mod server_root;
mod sharing;
mod slots;
mod startup;
mod unmounts;
mod views;
mod volumes;
mod wait;
mod workers;

pub use ceilings::Ceilings;
pub use config::KeeperConfig;
pub use confine::confine_server;
pub use data_dir::{WITNESS_FILE, end_server, lock};
pub use doctor::{Check, doctor};
pub use engines::Engines;
pub use error::Error;
pub use server_root::ServerRoot;
pub use startup::{Executables, SpawnedKeeper, run, spawn};

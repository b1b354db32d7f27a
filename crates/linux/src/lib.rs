//! Safe wrappers for the system calls that rustix lacks.

#![allow(unsafe_code)]

pub mod btrfs;
pub mod btrfs_send;
pub mod cycles;
pub mod heap;
mod ioctl;
pub mod loop_device;
pub mod mount;
pub mod net;
pub mod process;
mod result;
pub mod seccomp;
pub mod setuid;
pub mod signal;
pub mod spawn;
mod step;

pub use step::IoContext;

/// The library that every program loads under gVisor. Its source is in `preload/`.
pub const GVISOR_PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gvisor.so"));
/// Where a guest has it.
pub const GVISOR_PRELOAD_PATH: &str = "/etc/forkyard-gvisor.so";

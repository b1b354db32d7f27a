//! Safe wrappers for the system calls that rustix lacks.

#![allow(unsafe_code)]

pub mod btrfs;
pub mod btrfs_send;
pub mod cycles;
mod ioctl;
pub mod loop_device;
pub mod mount;
pub mod net;
pub mod process;
mod result;
pub mod seccomp;
pub mod signal;
pub mod spawn;
mod step;

pub use step::Step;

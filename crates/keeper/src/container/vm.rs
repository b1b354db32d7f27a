//! What a virtual machine's jail has beyond the others.

use std::fs::File;
use std::os::fd::OwnedFd;

use forkyard_protocol::Slot;
use forkyard_protocol::engine::Accelerator;
use rustix::fs::{FileType, OFlags};

use super::root::DISK;
use crate::error::{Result, Step};
use crate::network::Network;
use crate::volumes;

/// Beside the overlay's directories, so it shares their quota and their snapshots, but is no file of the guest's.
const SCRATCH_FILE: &str = "scratch-disk";

/// Follows the mounting of the disk.
pub fn open_scratch_disk() -> Result<OwnedFd> {
    volumes::open_beneath(DISK, SCRATCH_FILE, FileType::RegularFile, OFlags::RDWR | OFlags::CREATE)
        .map(OwnedFd::from)
}

/// The host's devices that QEMU uses, in the monitor's order. The jail could open neither.
pub fn open_devices(network: &Network, slot: Slot, accelerator: Accelerator) -> Result<Vec<OwnedFd>> {
    let mut devices = vec![network.open_tap(slot).step("connect the sandbox's network")?];
    if accelerator == Accelerator::Kvm {
        devices.push(File::options().read(true).write(true).open("/dev/kvm").step("open /dev/kvm")?.into());
    }
    Ok(devices)
}

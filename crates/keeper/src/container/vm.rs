//! What a virtual machine's jail has beyond the others.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use forkyard_protocol::Slot;
use forkyard_protocol::engine::Accelerator;
use forkyard_protocol::vm::{RUNTIME_DIRECTORIES, STORAGE_DIRECTORIES};
use rustix::fs::{CWD, FileType, OFlags};

use super::mounts::{self, NO_DEVICES};
use super::root::{DISK, MOUNT_POINTS};
use crate::error::{Result, Step};
use crate::network::Network;
use crate::volumes;

/// Beside the overlay's directories, so it shares their quota and their snapshots, but is no file of the guest's.
const SCRATCH_FILE: &str = "scratch-disk";

/// Makes a layer to go beneath the image, so that the guest's init can mount without changing a file.
pub fn lay_mount_points() -> Result<()> {
    mounts::attach(mounts::create("tmpfs", &["mode=755", "size=4k"], NO_DEVICES)?, CWD, MOUNT_POINTS)?;
    let layer = Path::new(MOUNT_POINTS);
    for name in STORAGE_DIRECTORIES.iter().chain(&RUNTIME_DIRECTORIES).chain(&["etc"]) {
        fs::create_dir_all(layer.join(name)).step(format_args!("make the guest's /{name}"))?;
    }
    // `fusermount` cannot unmount without this, which images leave to whatever runs them.
    symlink("/proc/self/mounts", layer.join("etc/mtab")).step("make the guest's /etc/mtab")
}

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

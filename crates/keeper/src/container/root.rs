//! A guest's root filesystem. All of this happens in the guest's own mount namespace.
//!
//! Ids on disk are the guest's own, 0 to 65,535, and the mounts map them to the slot's range. So any
//! volume opens in any slot, and nothing is ever changed to a new owner.

use std::os::fd::OwnedFd;
use std::path::Path;

use forkyard_protocol::engine::Machine;
use rustix::fs::CWD;
use rustix::mount::{MountAttrFlags, UnmountFlags};

use super::identity::Identity;
use super::mounts::{self, INERT, NO_DEVICES, READ_ONLY};
use super::underlay;
use crate::error::{Result, Step};
use crate::host;
use crate::volumes::{self, UPPER, WORK};

/// Empty directories to mount on. Before Linux 6.15 an overlay's layers must be attached somewhere.
/// The guest can read these names in its mount table, and being relative they tell it nothing.
pub const IMAGE: &str = "mounts/image";
pub const DISK: &str = "mounts/disk";
pub const ROOT: &str = "mounts/root";
pub const JAIL: &str = "mounts/jail";
pub const UNDERLAY: &str = "mounts/underlay";
pub const SYSTEM: &str = "mounts/system";

pub fn prepare() -> Result<()> {
    [IMAGE, DISK, ROOT, JAIL, UNDERLAY, SYSTEM]
        .iter()
        .try_for_each(|directory| host::ensure_directory(directory, 0o700))
}

#[derive(Clone, Copy)]
pub enum User {
    /// With its engine's machine, unless it is a container.
    Sandbox(Option<Machine>),
    Tool,
}

/// Mounts a disk over an image. For a sandbox `fsync` is real, so [unmounting](crate::unmounts) syncs the whole pool.
pub fn overlay(image: &Path, disk: &Path, user: User, identity: &Identity) -> Result<OwnedFd> {
    mount_mapped(image, IMAGE, NO_DEVICES | READ_ONLY, identity)?;
    mount_mapped(disk, DISK, NO_DEVICES, identity)?;
    [UPPER, WORK].iter().try_for_each(|name| volumes::require_directory(DISK, name))?;
    let lower = match user {
        User::Sandbox(Some(machine)) => {
            underlay::lay(machine).map(|()| format!("lowerdir={IMAGE}:{UNDERLAY}"))?
        }
        _ => format!("lowerdir={IMAGE}"),
    };
    let options = [
        &lower,
        &format!("upperdir={DISK}/{UPPER}"),
        &format!("workdir={DISK}/{WORK}"),
        // Otherwise an image's directories cannot be renamed.
        "redirect_dir=on",
        // Both would tie the disk to this very copy of the image.
        "index=off",
        "metacopy=off",
        // Otherwise files have other device numbers than their directories, and `du -x` counts none of them.
        // The price is that the image's inode numbers have their top bit set.
        "xino=on",
    ];
    // What a tool writes counts only once it is in a snapshot.
    let options = Vec::from_iter(options.into_iter().chain(matches!(user, User::Tool).then_some("volatile")));
    let root = mounts::create("overlay", &options, NO_DEVICES | MountAttrFlags::MOUNT_ATTR_NOATIME)?;
    mounts::attach(&root, CWD, ROOT)?;
    Ok(root)
}

/// Mounts a directory that a tool may write to, but take nothing else from.
pub fn data(directory: &Path, identity: &Identity) -> Result<OwnedFd> {
    mount_mapped(directory, ROOT, INERT, identity)
}

/// Makes `root` the root, and drops every mount of the host's.
pub fn enter(root: OwnedFd) -> Result<()> {
    rustix::process::fchdir(root).step("enter the new root")?;
    // This stacks the old root on top of the new one, so no directory is needed to hold it.
    rustix::process::pivot_root(".", ".").step("pivot to the new root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("detach the host's mounts")
}

pub fn mount_mapped(
    source: &Path,
    target: &str,
    attributes: MountAttrFlags,
    identity: &Identity,
) -> Result<OwnedFd> {
    let mount = mounts::copy(source)?;
    forkyard_linux::mount::set_attributes(&mount, attributes, Some(identity.id_mapping()))
        .step(format_args!("map the ids of {}", source.display()))?;
    mounts::attach(&mount, CWD, target)?;
    Ok(mount)
}

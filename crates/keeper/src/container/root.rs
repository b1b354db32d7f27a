//! A guest's root filesystem. All of this happens in a mount namespace that is not the keeper's own.
//!
//! Ids on disk are the guest's own, 0 to 65,535, and the mounts map them by the user namespace `users`. So any
//! volume opens in any slot, and nothing is ever changed to a new owner.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::MountAttrFlags;

use super::underlay;
use crate::engines::FillUnderlay;
use crate::error::{ErrorContext, Result};
use crate::mounts::{self, DISK, IMAGE, INERT, NO_DEVICES, READ_ONLY, ROOT, UNDERLAY};
use crate::volumes::{self, UPPER, WORK};

#[derive(Clone, Copy)]
pub enum OverlayUser {
    Sandbox(Option<FillUnderlay>),
    Tool,
}

/// Mounts a disk over an image. For a sandbox `fsync` is real, so [unmounting](crate::unmounts) syncs the whole pool.
pub fn overlay(image: &Path, disk: &Path, user: OverlayUser, users: BorrowedFd<'_>) -> Result<OwnedFd> {
    mount_mapped(image, IMAGE, NO_DEVICES | READ_ONLY, users)?;
    mount_mapped(disk, DISK, NO_DEVICES, users)?;
    [UPPER, WORK].iter().try_for_each(|name| volumes::require_directory(DISK, name))?;
    let lower = match user {
        OverlayUser::Sandbox(Some(fill)) => {
            underlay::mount(fill).map(|()| format!("lowerdir={IMAGE}:{UNDERLAY}"))?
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
    let options =
        Vec::from_iter(options.into_iter().chain(matches!(user, OverlayUser::Tool).then_some("volatile")));
    let root = mounts::create("overlay", &options, NO_DEVICES | MountAttrFlags::MOUNT_ATTR_NOATIME)?;
    mounts::attach(&root, CWD, ROOT)?;
    Ok(root)
}

/// Mounts a directory that a tool may write to, but take nothing else from.
pub fn data(directory: &Path, users: BorrowedFd<'_>) -> Result<OwnedFd> {
    mount_mapped(directory, ROOT, INERT, users)
}

pub fn mount_mapped(
    source: &Path,
    target: &str,
    attributes: MountAttrFlags,
    users: BorrowedFd<'_>,
) -> Result<OwnedFd> {
    let mount = mounts::copy(source)?;
    forkyard_linux::mount::set_attributes(&mount, attributes, Some(users))
        .step(format_args!("map the ids of {}", source.display()))?;
    mounts::attach(&mount, CWD, target)?;
    Ok(mount)
}

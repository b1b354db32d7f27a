//! Mounting drives in a sandbox.
//!
//! The mount points lie in files that a guest wrote. So they are looked up only once the host's
//! mounts are gone, one name at a time, following no link and never leaving the root's own mount.

use std::os::fd::{BorrowedFd, OwnedFd};

use forkyard_protocol::keeper::{FailureKind, VolumeKind};
use forkyard_protocol::storage::{DriveMount, MountPath};
use rustix::fs::{AtFlags, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, move_mount};

use crate::error::{ErrorContext, Result, failure};
use crate::mounts::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use crate::volumes;

const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A drive's mount, made while the pool is in reach and not yet attached anywhere.
pub struct Detached<'a> {
    pub mount: OwnedFd,
    path: &'a MountPath,
}

impl<'a> Detached<'a> {
    pub fn new(DriveMount { drive, path, quota, .. }: &'a DriveMount, users: BorrowedFd<'_>) -> Result<Self> {
        let mount = mounts::copy(volumes::find(VolumeKind::Drive, drive)?)?;
        let attributes = if quota.is_some() { NO_DEVICES } else { NO_DEVICES | READ_ONLY };
        forkyard_linux::mount::set_attributes(&mount, attributes, Some(users))
            // The pool is mounted without them. With the ids mapped, they give no more than the guest's root has.
            .and_then(|()| forkyard_linux::mount::clear_attributes(&mount, NO_SETUID))
            .step(format_args!("map the ids of drive {drive}"))?;
        Ok(Self { mount, path })
    }

    /// Follows the change of root, after which the sandbox's files are at `guest_root`.
    pub fn attach(self, guest_root: &str) -> Result<()> {
        let Self { mount, path } = self;
        let mut directory =
            rustix::fs::open(guest_root, DIRECTORY, Mode::empty()).step("open the guest's root")?;
        for name in path.names() {
            let refuse = |problem| {
                let message = format_args!("the mount path '{path}' cannot be used: '{name}' {problem}");
                Err(failure(FailureKind::Invalid, message))
            };
            directory = match enter_or_make(&directory, name) {
                Err(Errno::LOOP) => refuse("is a symbolic link"),
                Err(Errno::NOTDIR) => refuse("is not a directory"),
                Err(Errno::XDEV) => refuse("is another filesystem"),
                Err(Errno::NAMETOOLONG) => refuse("is too long a name"),
                entered => entered.step(format_args!("make the mount point {path}")),
            }?;
        }
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(mount, "", directory, "", flags).step(format_args!("attach a drive at {path}"))
    }
}

/// A new directory gets its parent's owner, so that a drive at `~/.cache/pip` leaves `~/.cache` usable.
fn enter_or_make(parent: &OwnedFd, name: &str) -> rustix::io::Result<OwnedFd> {
    match enter(parent, name) {
        Err(Errno::NOENT) => {}
        entered => return entered,
    }
    let status = rustix::fs::fstat(parent)?;
    let (user, group) = (Uid::from_raw(status.st_uid), Gid::from_raw(status.st_gid));
    rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
    rustix::fs::chownat(parent, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
    enter(parent, name)
}

fn enter(parent: &OwnedFd, name: &str) -> rustix::io::Result<OwnedFd> {
    let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    rustix::fs::openat2(parent, name, DIRECTORY, Mode::empty(), confined)
}

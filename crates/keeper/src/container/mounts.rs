//! Making and attaching mounts by descriptor.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::error::{Result, Step};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const NO_PROGRAMS: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);
pub const INERT: MountAttrFlags = NO_PROGRAMS.union(NO_DEVICES);

/// A detached mount of a new filesystem. Each option is `name` or `name=value`.
pub fn create(kind: &str, options: &[&str], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let create = || {
        let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_set_string(&context, "source", kind)?;
        for option in options {
            match option.split_once('=') {
                Some((name, value)) => rustix::mount::fsconfig_set_string(&context, name, value)?,
                None => rustix::mount::fsconfig_set_flag(&context, *option)?,
            }
        }
        rustix::mount::fsconfig_create(&context)?;
        rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    create().step(format_args!("mount {kind}"))
}

/// A detached bind mount of `path`, without the mounts beneath it.
pub fn copy(path: impl AsRef<Path>) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    rustix::mount::open_tree(CWD, path.as_ref(), flags).step(format_args!("bind {}", path.as_ref().display()))
}

pub fn restrict(mount: impl AsFd, attributes: MountAttrFlags) -> Result<()> {
    forkyard_linux::mount::set_attributes(mount, attributes, None).step("restrict a mount")
}

/// Attaches `mount` at `name`. If that is a symbolic link, it is not followed.
pub fn attach(mount: impl AsFd, directory: impl AsFd, name: &str) -> Result<()> {
    rustix::mount::move_mount(mount, "", directory, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .step(format_args!("attach a mount at {name}"))
}

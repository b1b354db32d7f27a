//! Making and attaching mounts by descriptor.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use crate::error::{ErrorContext, Result};
use crate::host;

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const NO_PROGRAMS: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);
pub const INERT: MountAttrFlags = NO_PROGRAMS.union(NO_DEVICES);

/// In a sandbox's root, for [hiding](hide) directories.
pub const EMPTY_DIRECTORY: &str = "/sys/fs";

/// Empty directories to mount on. Before Linux 6.15 an overlay's layers must be attached somewhere.
/// The guest can read these names in its mount table, and being relative they tell it nothing.
pub const IMAGE: &str = "mounts/image";
pub const DISK: &str = "mounts/disk";
pub const ROOT: &str = "mounts/root";
pub const JAIL: &str = "mounts/jail";
pub const UNDERLAY: &str = "mounts/underlay";
pub const SYSTEM: &str = "mounts/system";

pub fn make_mount_points() -> Result<()> {
    [IMAGE, DISK, ROOT, JAIL, UNDERLAY, SYSTEM]
        .iter()
        .try_for_each(|directory| host::ensure_directory(directory, 0o700))
}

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

pub fn hide(path: &str, blank: &str) -> Result<()> {
    rustix::mount::mount_bind(blank, path).step(format_args!("hide {path}"))
}

pub fn mount_on_new(mount: impl AsFd, parent: &OwnedFd, name: &str) -> Result<()> {
    make_directory(parent, name)?;
    attach(mount, parent, name)
}

pub fn make_directory(parent: &OwnedFd, name: &str) -> Result<()> {
    rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))
        .step(format_args!("make the directory {name}"))
}

/// Makes a file that everyone may read, and returns it open for writing.
pub fn make_file(parent: &OwnedFd, name: &str, content: impl AsRef<[u8]>) -> Result<File> {
    let make = || {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o444))?);
        file.write_all(content.as_ref()).map(|()| file)
    };
    make().step(format_args!("make the file {name}"))
}

/// Makes `root` the root, and drops every mount of the host's.
pub fn enter_root(root: OwnedFd) -> Result<()> {
    rustix::process::fchdir(root).step("enter the new root")?;
    // This stacks the old root on top of the new one, so no directory is needed to hold it.
    rustix::process::pivot_root(".", ".").step("pivot to the new root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("detach the host's mounts")
}

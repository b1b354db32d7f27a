//! Standbys: containers that are started before anyone knows which files they will have.
//!
//! A standby has all its namespaces, limits and restrictions, and its agent runs. Its root is an empty,
//! read-only directory with `/dev`, `/sys` and `/proc`. A launch mounts the sandbox's files in a namespace of its
//! own, so that the standby never sees the layers. It then joins the standby's, and makes them the root there.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use forkyard_protocol::datagram;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::mount::MoveMountFlags;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::files::MountedFiles;
use crate::cgroup::SlotGroup;
use crate::error::{ErrorContext, Result, other};
use crate::host;
use crate::ids::{self, SlotIds};
use crate::mounts::{self, INERT, JAIL, READ_ONLY, ROOT};
use crate::plan::GuestFiles;

const EMPTY_ROOT: &str = "mounts/standby";
const SYSTEM: [&str; 3] = ["dev", "sys", "proc"];
/// Where the sandbox's files are, until they become the root.
const NEXT_ROOT: &str = "next";

pub fn make_empty_root() -> Result<()> {
    let make = |name| host::ensure_directory(format!("{EMPTY_ROOT}/{name}"), 0o755);
    SYSTEM.into_iter().chain([NEXT_ROOT]).try_for_each(make)
}

pub fn mount_empty_root() -> Result<OwnedFd> {
    let root = mounts::copy(EMPTY_ROOT)?;
    mounts::restrict(&root, INERT | READ_ONLY)?;
    mounts::attach(&root, CWD, JAIL).map(|()| root)
}

/// Makes the disk, and gives it to the slot's standby, to which `handover` is connected.
///
/// The caller is left with the guest's ids and the host's capabilities.
pub fn take_over(
    group: SlotGroup<'_>,
    ids: SlotIds,
    files: &GuestFiles<'_>,
    handover: OwnedFd,
) -> Result<()> {
    let (users, mounts) = open_namespaces(group)?;
    (files.make_disk)()?;
    host::hide_mounts()?;
    ids::assume_with_capabilities(ids.root)?;
    let MountedFiles { drives, sensors, .. } = MountedFiles::new(files, None, users.as_fd())?;
    let root = mounts::copy(ROOT)?;
    within(&mounts, || {
        mounts::attach(&root, CWD, NEXT_ROOT)?;
        for name in SYSTEM {
            // If the guest's name is a symbolic link, it is not followed.
            rustix::mount::move_mount(CWD, name, &root, name, MoveMountFlags::empty())
                .step(format_args!("move /{name} among the sandbox's files"))?;
        }
        // This changes the agent's root too.
        mounts::enter_root(root)?;
        drives.into_iter().try_for_each(|drive| drive.attach("/"))
    })?;
    let send = |(sensor, group): &(_, OwnedFd)| datagram::send(&handover, sensor, &[group.as_fd()]);
    sensors.iter().try_for_each(send).step("tell the agent of its volumes")
}

/// The standby's user namespace and mount namespace.
fn open_namespaces(group: SlotGroup<'_>) -> Result<(OwnedFd, OwnedFd)> {
    let step = "find the standby";
    let process = group.open_agent().step(step)?;
    let root = rustix::fs::statat(&process, "root", AtFlags::empty()).step(step)?;
    let empty = rustix::fs::stat(EMPTY_ROOT).step(step)?;
    if (root.st_dev, root.st_ino) != (empty.st_dev, empty.st_ino) {
        return Err(other(format_args!("slot {} holds no standby", group.slot)));
    }
    let open = |name| rustix::fs::openat(&process, name, OFlags::CLOEXEC, Mode::empty()).step(step);
    Ok((open("ns/user")?, open("ns/mnt")?))
}

/// Runs `work` at the root of another mount namespace, and comes back.
fn within(namespace: &OwnedFd, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let step = "change mount namespace";
    let (own, directory) = (File::open("/proc/self/ns/mnt").step(step)?, File::open(".").step(step)?);
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount)).step(step)?;
    let outcome = work();
    move_into_link_name_space(own.as_fd(), Some(LinkNameSpaceType::Mount)).step(step)?;
    rustix::process::fchdir(directory).step(step).and(outcome)
}

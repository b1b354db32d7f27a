//! The root of a [jail](forkyard_protocol::engine): an engine's kit, read-only, beside the sandbox's files.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use forkyard_protocol::engine::GUEST_ROOT;
use rustix::fs::{CWD, FileType, Mode};

use super::kit::CheckedKit;
use crate::error::{ErrorContext, Result};
use crate::host;
use crate::mounts::{self, INERT, JAIL, NO_DEVICES, NO_SETUID, READ_ONLY, make_directory, mount_on_new};

/// Where the engine's programs may write. It is memory, which the slot's limit covers.
const SCRATCH: [&str; 2] = ["run", "tmp"];
/// Made here, and filled as a sandbox's are.
const SYSTEM: [&str; 3] = ["dev", "proc", "sys"];

/// Makes the root, with the kit and empty mount points.
pub fn create(kit: &Path) -> Result<OwnedFd> {
    // No mount point lies in the kit, whose replacement would otherwise detach it from running jails.
    let root = mounts::create("tmpfs", &["mode=755", "size=64k"], INERT)?;
    mounts::attach(&root, CWD, JAIL)?;
    // It is opened again, since only a descriptor of this namespace's can be mounted from.
    let programs = CheckedKit::open(kit)?;
    for name in host::names(programs.path()).step("list the engine's kit")? {
        if !SCRATCH.iter().chain(&SYSTEM).any(|ours| *ours == name) {
            copy_entry(&programs.path().join(&name), &root, &name)?;
        }
    }
    SYSTEM.iter().try_for_each(|name| make_directory(&root, name))?;
    SCRATCH.iter().try_for_each(|name| make_directory(&root, name))?;
    Ok(root)
}

/// Mounts the scratch directories and `guest`, and makes the rest read-only. Returns where `guest` is.
pub fn complete(root: &OwnedFd, guest: &OwnedFd) -> Result<&'static str> {
    for name in SCRATCH {
        mounts::attach(mounts::create("tmpfs", &["mode=1777"], INERT)?, root, name)?;
    }
    mount_on_new(guest, root, GUEST_ROOT.trim_start_matches('/'))?;
    mounts::restrict(root, READ_ONLY)?;
    Ok(GUEST_ROOT)
}

fn copy_entry(source: &Path, root: &OwnedFd, name: &str) -> Result<()> {
    let action = format_args!("put the kit's {name} into the jail");
    let kind = fs::symlink_metadata(source).step(action)?.file_type();
    if kind.is_symlink() {
        return rustix::fs::symlinkat(fs::read_link(source).step(action)?, root, name).step(action);
    }
    if kind.is_dir() {
        make_directory(root, name)?;
    } else {
        rustix::fs::mknodat(root, name, FileType::RegularFile, Mode::empty(), 0).step(action)?;
    }
    let mount = mounts::copy(source)?;
    mounts::restrict(&mount, READ_ONLY | NO_SETUID | NO_DEVICES)?;
    mounts::attach(mount, root, name)
}

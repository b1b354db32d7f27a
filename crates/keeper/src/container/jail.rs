//! The root of a [jail](forkyard_protocol::engine): an engine's kit, read-only, beside the sandbox's files.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use forkyard_protocol::engine::GUEST_ROOT;
use rustix::fs::{CWD, FileType, Mode};

use super::mounts::{self, INERT, NO_DEVICES, NO_SETUID, READ_ONLY};
use super::root::JAIL;
use super::system::{self, make_directory, mount_on_new};
use crate::engines::Kit;
use crate::error::{Result, Step};
use crate::host;
use crate::kit_owner::CheckedKit;

/// Where the engine's programs may write. It is memory, which the slot's limit covers.
const SCRATCH: [&str; 2] = ["run", "tmp"];
/// Made here, and filled as a sandbox's are.
const SYSTEM: [&str; 3] = ["dev", "proc", "sys"];

/// Makes the root, and moves the mount `guest` into it.
pub fn build(kit: &Kit, guest: OwnedFd) -> Result<OwnedFd> {
    // No mount point lies in the kit, whose replacement would otherwise detach it from running jails.
    let root = mounts::create("tmpfs", &["mode=755", "size=64k"], INERT)?;
    mounts::attach(&root, CWD, JAIL)?;
    // It is opened again, since only a descriptor of this namespace's can be mounted from.
    let programs = CheckedKit::open(&kit.root)?;
    for name in host::names(programs.path()).step("list the engine's kit")? {
        if !SCRATCH.iter().chain(&SYSTEM).any(|ours| *ours == name) {
            copy_entry(&programs.path().join(&name), &root, &name)?;
        }
    }
    SYSTEM.iter().try_for_each(|name| make_directory(&root, name))?;
    SCRATCH.iter().try_for_each(|name| make_directory(&root, name))?;
    if kit.confines_itself() {
        // The kernel lets `runsc` mount a procfs only if its namespace has one that is not masked, as `/proc`
        // is. No path need lead to it, so the next step covers it; and all of `runsc`'s are then read-only too.
        mount_on_new(mounts::create("proc", &[], INERT | READ_ONLY)?, &root, "run/proc")?;
    }
    for name in SCRATCH {
        mounts::attach(mounts::create("tmpfs", &["mode=1777"], INERT)?, &root, name)?;
    }
    mount_on_new(&guest, &root, GUEST_ROOT.trim_start_matches('/'))?;
    if kit.confines_itself() {
        // The monitor puts the agent's executable here, so that neither it nor its mount point is on the disk.
        mounts::attach(mounts::create("tmpfs", &["mode=755"], NO_SETUID | NO_DEVICES)?, &guest, "dev")?;
    }
    mounts::restrict(&root, READ_ONLY)?;
    Ok(root)
}

/// Debian 13's `runsc` takes any network namespace that has `rmem_default` for the host's, though newer
/// kernels show it in all. Each namespace has its own directory, so this follows entering the jail's.
pub fn hide_socket_settings() -> Result<()> {
    system::hide("/proc/sys/net/core", system::EMPTY_DIRECTORY)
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

//! Taking root away from the server.

use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Gid, Mode, Uid};
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::thread::CapabilitySet;

use crate::claim::RUN_DIRECTORY;
use crate::error::{Error, Result, Step};
use crate::ids::{self, SERVER_ID};
use crate::{data_dir, host};

/// Drops every privilege of the calling process, which must be root and have one thread.
///
/// Returns the path at which it can still reach `DIR/server`, the one directory that it owns.
pub fn confine_server(data_dir: &Path) -> Result<PathBuf, Error> {
    let home = mount_home(data_dir)?;
    std::env::set_current_dir("/").step("leave the working directory")?;

    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .step("raise the descriptor limit")?;

    host::bound_capabilities(CapabilitySet::empty())?;
    ids::assume(SERVER_ID)?;
    host::keep_capabilities(CapabilitySet::empty())?;
    rustix::thread::set_no_new_privs(true).step("renounce new privileges")?;
    // All servers are one user, and this keeps them out of each other's memory and files.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("become non-dumpable")?;
    Ok(home)
}

/// The server may not pass through `DIR`, so its directory is shown to it somewhere else.
fn mount_home(data_dir: &Path) -> Result<PathBuf> {
    host::hide_mounts()?;
    let directory = data_dir::subdirectory(&data_dir::open(data_dir)?, "server")?;
    rustix::fs::fchown(&directory, Some(Uid::from_raw(SERVER_ID)), Some(Gid::from_raw(SERVER_ID)))
        .and_then(|()| rustix::fs::fchmod(&directory, Mode::RWXU))
        .step("give the server its directory")?;

    let home = Path::new(RUN_DIRECTORY).join("server");
    host::ensure_directory(&home, 0o755)?;
    let step = format_args!("mount the server's directory at {}", home.display());
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let mount = rustix::mount::open_tree(&directory, "", flags | OpenTreeFlags::AT_EMPTY_PATH).step(step)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    forkyard_linux::mount::set_attributes(&mount, inert, None).step(step)?;
    rustix::mount::move_mount(&mount, "", CWD, &home, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).step(step)?;
    Ok(home)
}

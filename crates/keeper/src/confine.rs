//! Taking root, the host's files and most system calls away from the server.

use std::path::{Path, PathBuf};

use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::thread::CapabilitySet;

use crate::error::{Error, ErrorContext, Result};
use crate::ids::{self, SERVER_ID};
use crate::server_root::ServerRoot;
use crate::{host, seccomp};

/// Drops every privilege of the calling process, which must be root and have one thread.
///
/// It can connect to Unix sockets only if it is given `socket_directories`. Returns the path at which it
/// can still reach `DIR/server`, the one directory that it owns.
pub fn confine_server(
    data_dir: &Path,
    root: ServerRoot,
    socket_directories: &[PathBuf],
) -> Result<PathBuf, Error> {
    let home = root.enter(data_dir, socket_directories)?;

    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .step("raise the descriptor limit")?;

    host::bound_capabilities(CapabilitySet::empty())?;
    ids::assume(SERVER_ID)?;
    host::keep_capabilities(CapabilitySet::empty())?;
    rustix::thread::set_no_new_privs(true).step("renounce new privileges")?;
    // All servers are one user, and this keeps them out of each other's memory and files.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("become non-dumpable")?;
    // Where there is no `/tmp`, SQLite keeps its temporary files in the working directory.
    std::env::set_current_dir(&home).step("enter the server's directory")?;

    let filter = seccomp::compile_for_server(std::process::id(), !socket_directories.is_empty());
    forkyard_linux::seccomp::install(&filter).step("install the server's seccomp filter")?;
    Ok(home)
}

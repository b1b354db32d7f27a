//! A layer beneath the image, for what an engine needs among the guest's files. It is in no snapshot or diff.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use forkyard_linux::{GVISOR_PRELOAD, GVISOR_PRELOAD_PATH};
use forkyard_protocol::engine::Machine;
use forkyard_protocol::vm::{RUNTIME_DIRECTORIES, STORAGE_DIRECTORIES};
use rustix::fs::CWD;

use super::mounts::{self, NO_DEVICES};
use super::root::UNDERLAY;
use super::system::{make_directory, make_file};
use crate::error::{Result, Step};

pub fn lay(machine: Machine) -> Result<()> {
    let fill = match machine {
        Machine::Gvisor { .. } => preload,
        Machine::Microvm { .. } => make_mount_points,
    };
    let layer = mounts::create("tmpfs", &["mode=755", "size=1m"], NO_DEVICES)?;
    mounts::attach(&layer, CWD, UNDERLAY)?;
    make_directory(&layer, "etc")?;
    fill(&layer)
}

fn preload(layer: &OwnedFd) -> Result<()> {
    make_file(layer, GVISOR_PRELOAD_PATH.trim_start_matches('/'), GVISOR_PRELOAD)?;
    make_file(layer, "etc/ld.so.preload", format!("{GVISOR_PRELOAD_PATH}\n")).map(drop)
}

/// So that the guest's init can mount without changing a file.
fn make_mount_points(layer: &OwnedFd) -> Result<()> {
    for name in STORAGE_DIRECTORIES.iter().chain(&RUNTIME_DIRECTORIES) {
        fs::create_dir_all(Path::new(UNDERLAY).join(name)).step(format_args!("make the guest's /{name}"))?;
    }
    // `fusermount` cannot unmount without this, which images leave to whatever runs them.
    rustix::fs::symlinkat("/proc/self/mounts", layer, "etc/mtab").step("make the guest's /etc/mtab")
}

//! The mounts that Docker and Podman need.
//!
//! The keeper lays their mount points beneath the image, so they are no change to the guest's files.
//! A sandbox must boot whatever its owner has done to them or to the scratch disk, so failures pass.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use forkyard_protocol::vm::{RUNTIME_DIRECTORIES, STORAGE_DIRECTORIES};
use rustix::mount::{MountFlags, UnmountFlags};

use super::mounts;

const DEVICE: &str = "/dev/vda";
/// Where the whole disk is while its parts are mounted.
const STAGE: &str = "/dev/scratch";

pub fn mount() {
    for directory in vacant(&RUNTIME_DIRECTORIES) {
        let _ = mounts::mount("tmpfs", &format!("/{directory}"), MountFlags::NOSUID, "mode=755");
    }
    let _ = mount_scratch();
    let _ = rustix::mount::unmount(STAGE, UnmountFlags::DETACH);
    let _ = fs::remove_dir(STAGE);
}

fn mount_scratch() -> io::Result<()> {
    fs::create_dir(STAGE)?;
    // The disk is a sparse file that counts against the quota: what is unused must stay a hole.
    let options = c"discard,noinit_itable,no_prefetch_block_bitmaps";
    rustix::mount::mount(DEVICE, STAGE, "ext4", MountFlags::NOATIME, options)?;
    for directory in vacant(&STORAGE_DIRECTORIES) {
        let part = Path::new(STAGE).join(directory);
        DirBuilder::new().recursive(true).mode(0o711).create(&part)?;
        rustix::mount::mount_bind(part, Path::new("/").join(directory))?;
    }
    Ok(())
}

/// A mount must not hide files that came with the image, or that were written under another engine.
fn vacant(directories: &[&'static str]) -> impl Iterator<Item = &'static str> {
    directories.iter().copied().filter(|directory| {
        fs::read_dir(Path::new("/").join(directory)).is_ok_and(|mut entries| entries.next().is_none())
    })
}

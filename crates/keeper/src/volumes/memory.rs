//! Saved memory. It lies in its snapshot's volume, so the two are kept, charged and deleted as one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::memory::{DIRECTORY, IMAGE_FILE};
use rustix::fs::{FileType, OFlags};

use super::{Volumes, find, open, open_beneath, path, require_directory};
use crate::error::{ErrorContext, Result, Unless};
use crate::host;

impl Volumes {
    /// Copies a running disk, and makes an empty file for its memory there, which so takes none of the running disk's
    /// quota. Also gives the bytes that are charged to that disk.
    pub fn copy_for_memory(&self, disk: &VolumeId, copy: &VolumeId, quota: u64) -> Result<(File, u64)> {
        self.create(VolumeKind::Disk, copy, Some(open(VolumeKind::Disk, disk)?), quota, make_directory)?;
        let file = open_image(&path(VolumeKind::Disk, copy), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        Ok((file, self.disks.charged_bytes(&open(VolumeKind::Disk, disk)?)?))
    }
}

pub fn open_memory(snapshot: &VolumeId) -> Result<File> {
    open_image(&find(VolumeKind::Snapshot, snapshot)?, OFlags::RDONLY)
}

/// The directory that a tool is given. A disk gets a new one.
pub fn memory_directory(kind: VolumeKind, id: &VolumeId) -> Result<PathBuf> {
    let volume = find(kind, id)?;
    if kind == VolumeKind::Disk {
        make_directory(&volume)?;
    }
    require_directory(&volume, DIRECTORY).map(|()| volume.join(DIRECTORY))
}

/// For a disk that is made from a snapshot, whose own snapshots must not carry that memory along.
pub(super) fn remove(volume: &Path) -> Result<()> {
    fs::remove_dir_all(volume.join(DIRECTORY))
        .unless(ErrorKind::NotFound)
        .map(drop)
        .step("drop the saved memory")
}

fn make_directory(volume: &Path) -> Result<()> {
    host::ensure_directory(volume.join(DIRECTORY), 0o700)
}

fn open_image(volume: &Path, flags: OFlags) -> Result<File> {
    open_beneath(volume, &format!("{DIRECTORY}/{IMAGE_FILE}"), FileType::RegularFile, flags)
}

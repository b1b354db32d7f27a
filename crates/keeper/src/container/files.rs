//! Mounting a sandbox's disk and drives, while the pools are in reach.

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use forkyard_protocol::keeper::VolumeKind;
use forkyard_protocol::sensors::VolumeSensor;

use super::drives::Detached;
use super::root::{self, OverlayUser};
use crate::engines::FillUnderlay;
use crate::error::{ErrorContext, Result};
use crate::mounts::{self, INERT, READ_ONLY};
use crate::plan::GuestFiles;
use crate::volumes;

pub struct MountedFiles<'a> {
    /// Attached at [`mounts::ROOT`].
    pub root: OwnedFd,
    pub drives: Vec<Detached<'a>>,
    /// Each with its quota group.
    pub sensors: Vec<(VolumeSensor, OwnedFd)>,
}

impl<'a> MountedFiles<'a> {
    /// An overlay acts as whoever mounted it, so the caller must be someone in the guest's range.
    pub fn new(
        files: &GuestFiles<'a>,
        underlay: Option<FillUnderlay>,
        users: BorrowedFd<'_>,
    ) -> Result<Self> {
        let root = root::overlay(&files.image, &files.disk, OverlayUser::Sandbox(underlay), users)?;
        let mut sensors = vec![sensor(files, &files.disk, &root, files.disk_size, files.disk_quota)?];
        let mut drives = Vec::new();
        for drive in files.drives {
            let Detached { mount, .. } = drives.push_mut(Detached::new(drive, users)?);
            let volume = volumes::path(VolumeKind::Drive, &drive.drive);
            sensors.push(sensor(files, &volume, mount, drive.size.unwrap_or(0), drive.quota.unwrap_or(0))?);
        }
        Ok(Self { root, drives, sensors })
    }
}

/// `mount` shows the subvolume `volume` to the guest, of whose `size` this session may write `quota`.
fn sensor(
    files: &GuestFiles<'_>,
    volume: &Path,
    mount: &OwnedFd,
    size: u64,
    quota: u64,
) -> Result<(VolumeSensor, OwnedFd)> {
    let step = "find a volume's quota";
    // It is the root of a mount of its own, so `..` leads to no other volume's.
    let group = mounts::copy(files.pool.quota_group(&File::open(volume).step(step)?)?)?;
    mounts::restrict(&group, INERT | READ_ONLY)?;
    let device = rustix::fs::fstat(mount).step(step)?.st_dev;
    Ok((VolumeSensor { device, size, inherited: size.saturating_sub(quota) }, group))
}

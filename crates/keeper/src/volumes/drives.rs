//! Drives, and the frozen copies that read-only mounts show. Both are volumes of one kind.

use std::fs::File;
use std::io::ErrorKind;

use forkyard_linux::btrfs;
use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::keeper::VolumeKind::Drive;
use forkyard_protocol::storage::DriveMount;

use super::{SCRATCH, Volumes, home, open};
use crate::error::{ErrorContext, Result, Unless};

impl Volumes {
    /// Makes a drive that takes no writes until it is given a quota. Returns what is charged to `from`.
    pub fn create_drive(&self, drive: &VolumeId, from: Option<&VolumeId>) -> Result<u64> {
        let source = || from.map(|source| open(Drive, source)).transpose();
        self.create(Drive, drive, source()?, 0, |_| Ok(()))?;
        match source()? {
            Some(source) => self.disks.charged_bytes(&source),
            // Unlike a copy, a new subvolume is not on disk yet.
            None => btrfs::commit(open(Drive, drive)?).map(|()| 0).step(format_args!("save drive {drive}")),
        }
    }

    /// Makes a drive's files durable, and returns what is charged to it.
    ///
    /// Taking a snapshot is the one way to flush a single subvolume: `syncfs` would wait for every guest.
    pub fn flush_drive(&self, drive: &VolumeId) -> Result<u64> {
        let (volume, step) = (open(Drive, drive)?, format_args!("flush drive {drive}"));
        let home = File::open(home(Drive, drive)).step(step)?;
        let discard = || btrfs::delete_subvolume(&home, SCRATCH).unless(ErrorKind::NotFound).step(step);
        let _creating = self.disks.lock_against_sweeps()?;
        self.disks.retry_with_spare(|| {
            discard()?;
            btrfs::snapshot(&volume, &home, SCRATCH, true).step(step)?;
            discard()
        })?;
        // Until the snapshot has been cleaned away, deleting a file from the drive frees nothing.
        self.disks.request_cleaning().step(step)?;
        self.disks.charged_bytes(&volume)
    }

    /// Sets the quota of a drive that is about to be mounted for writing.
    pub fn limit_drive(&self, DriveMount { drive, quota, .. }: &DriveMount) -> Result<()> {
        quota.map_or(Ok(()), |quota| super::set_quota(Drive, drive, quota))
    }
}

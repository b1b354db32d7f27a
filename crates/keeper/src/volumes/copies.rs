//! A cluster's copies: volumes that are rebuilt from layers, and the versions of drives.

use std::path::PathBuf;

use forkyard_protocol::keeper::{Replica, VolumeId, VolumeKind};

use super::{Volumes, find, open, set_quota, take_snapshot};
use crate::error::Result;

impl Volumes {
    /// Makes the volume that a replay writes to, and gives its path.
    pub fn create_replica(&self, replica: &Replica, id: &VolumeId, quota: u64) -> Result<PathBuf> {
        let kind = replica.kind();
        match replica {
            Replica::Image => self.create_image(id, quota)?,
            Replica::Disk { from, .. } => {
                self.admit(kind).and_then(|()| self.create_disk(id, from.as_ref()))?
            }
            Replica::Drive { from } => self.open_version(id, from.as_ref())?,
        }
        set_quota(kind, id, quota)?;
        find(kind, id)
    }

    /// Makes a drive, empty or with a version's files, that takes no writes until it is given a quota.
    pub fn open_version(&self, drive: &VolumeId, version: Option<&VolumeId>) -> Result<()> {
        self.admit(VolumeKind::Drive)?;
        let source = version.map(|version| open(VolumeKind::Version, version)).transpose()?;
        self.create(VolumeKind::Drive, drive, source, 0, |_| Ok(()))
    }

    /// Only a writer's last version may draw on the pool's spare.
    pub fn take_version(&self, drive: &VolumeId, version: &VolumeId, is_last: bool) -> Result<()> {
        let source = open(VolumeKind::Drive, drive)?;
        let _creating = self.disks.lock_against_sweeps()?;
        let take = || take_snapshot(&source, VolumeKind::Version, version);
        if is_last { self.disks.retry_with_spare(take) } else { take() }
    }
}

//! The keeper's requests that concern drives.

use forkyard_common::Result;
use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{Request, VolumeId};

use super::{KeeperClient, written};

#[derive(Debug)]
pub struct DriveRequests<'a>(pub(super) &'a KeeperClient);

impl DriveRequests<'_> {
    /// Says how much is charged to `from`.
    pub async fn create(&self, drive: VolumeId, from: Option<VolumeId>, freeze: Option<Slot>) -> Result<u64> {
        written(self.0.ask("create the drive", Request::CreateDrive { drive, from, freeze }).await?.0)
    }

    /// Says how much is charged to the drive.
    pub async fn flush(&self, drive: VolumeId) -> Result<u64> {
        written(self.0.ask("flush a drive", Request::FlushDrive { drive }).await?.0)
    }

    pub async fn open_version(&self, drive: VolumeId, version: Option<VolumeId>) -> Result<()> {
        self.0.ask("open the drive", Request::OpenVersion { drive, version }).await.map(drop)
    }

    /// Says whether there is such a drive.
    pub async fn take_version(
        &self,
        drive: VolumeId,
        version: VolumeId,
        freeze: Option<Slot>,
    ) -> Result<bool> {
        Ok(self
            .0
            .ask_if_present("save the drive", Request::TakeVersion { drive, version, freeze })
            .await?
            .is_some())
    }
}

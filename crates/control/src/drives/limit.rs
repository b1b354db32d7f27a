//! Holding a drive to its size.
//!
//! The pool charges data to the volume that wrote it, for as long as any volume holds it. That is exact
//! for a drive that shares nothing. A fork starts with no charge, so what it inherits comes off its
//! quota. Once data is shared, deleting it credits nobody, so before such a drive gets a writer its
//! files are added up. If they come to less, it moves to a new volume that inherits just that much.
//! While it has one, [`VolumeLimits`](crate::storage::VolumeLimits) does the correcting.

use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Account, Batch, DriveRecord};
use forkyard_wire::DriveId;

use crate::Control;
use crate::error::Result;
use crate::keeper::volume;
use crate::settings::MIB;

/// Added to every quota, since even an empty volume is charged for its metadata.
const METADATA_ALLOWANCE: u64 = MIB;
/// Adding the files up is worth its time only once one part in this many of the drive seems used.
const AUDIT_SHARE: u64 = 8;
/// The pool and the sum count metadata differently, so they may differ by one part in this many.
const TOLERANCE_SHARE: u64 = 64;

pub fn size_limit(drive: &DriveRecord) -> u64 {
    drive.max_bytes + METADATA_ALLOWANCE
}

pub fn quota(drive: &DriveRecord) -> u64 {
    size_limit(drive).saturating_sub(drive.account.inherited_bytes)
}

/// The account of a new fork, given what is charged to its source.
pub fn fork(source: &mut Account, charged: u64) -> Account {
    source.lent = true;
    Account { inherited_bytes: source.inherited_bytes + charged, lent: false, borrowed: source.borrowed }
}

impl Control {
    /// Corrects the account of a drive that has no writer. The caller holds its lock, and records it.
    pub(super) async fn audit(&self, drive: &mut DriveRecord) -> Result<()> {
        if drive.account == Account::default() {
            return Ok(());
        }
        let charged = self.keeper.flush_drive(drive.volume.clone()).await?;
        let counted = drive.account.inherited_bytes + charged;
        if !drive.account.borrowed && counted <= drive.max_bytes / AUDIT_SHARE {
            return Ok(());
        }
        let held = self.keeper.measure(VolumeKind::Drive, drive.volume.clone()).await?;
        if counted.saturating_sub(held) > drive.max_bytes / TOLERANCE_SHARE {
            return self.move_to_new_volume(drive, held).await;
        }
        if std::mem::take(&mut drive.account.borrowed)
            && held.saturating_sub(counted) > drive.max_bytes / TOLERANCE_SHARE
        {
            drive.account.inherited_bytes = held - charged;
        }
        Ok(())
    }

    async fn move_to_new_volume(&self, drive: &mut DriveRecord, held: u64) -> Result<()> {
        let fresh = volume(DriveId::random());
        self.copy_drive(drive, fresh.clone()).await?;
        let old = std::mem::replace(&mut drive.volume, fresh);
        drive.account = Account { inherited_bytes: held, ..Account::default() };
        self.record_new_volume(drive, Batch::new()).await?;
        self.delete_drive_volume(old).await;
        Ok(())
    }
}

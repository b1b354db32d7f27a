//! Holding a drive to its size.
//!
//! The pool charges data to the volume that wrote it, for as long as any volume holds it. That is exact
//! for a drive that shares nothing. A fork starts with no charge, so what it inherits comes off its
//! quota. Once data is shared, deleting it credits nobody, so before such a drive gets a writer its
//! files are added up. If they come to less, it moves to a new volume that inherits just that much.
//! While it has one, [`VolumeLimits`](crate::VolumeLimits) does the correcting.

use forkyard_store::{DriveAccount, DriveRecord};

use crate::capacity::volume_limits::size_limit;

pub fn quota(drive: &DriveRecord) -> u64 {
    size_limit(drive).saturating_sub(drive.account.inherited_bytes)
}

/// The account of a new fork, given what is charged to its source.
pub fn fork(source: &mut DriveAccount, charged: u64) -> DriveAccount {
    source.lent = true;
    DriveAccount { inherited_bytes: source.inherited_bytes + charged, lent: false, borrowed: source.borrowed }
}

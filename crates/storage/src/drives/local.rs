//! Drives on a single server. A writer mounts the drive's own volume, and any other session a frozen copy.

use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Result, log_failure};
use forkyard_model::DriveId;
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_runtime::{Guests, KeeperClient, volume};
use forkyard_store::{Batch, DriveAccount, DriveRecord, Store, WriterRecord};

use super::records::DriveRecords;
use super::volumes::DriveVolumes;
use crate::capacity::volume_limits::VolumeLimits;

/// Adding the files up is worth its time only once one part in this many of the drive seems used.
const RECONCILE_SHARE: u64 = 8;

/// The pool and the sum count metadata differently, so they may differ by one part in this many.
const TOLERANCE_SHARE: u64 = 64;

#[derive(Debug, new)]
pub struct LocalDrives {
    store: Store,
    keeper: Arc<KeeperClient>,
    volume_limits: Arc<VolumeLimits>,
    guests: Arc<Guests>,
    drive_records: Arc<DriveRecords>,
}

impl LocalDrives {
    /// Corrects the account of a drive that has no writer. The caller holds its lock, and records it.
    async fn reconcile(&self, drive: &mut DriveRecord) -> Result<()> {
        if drive.account == DriveAccount::default() {
            return Ok(());
        }
        let charged = self.keeper.drives().flush(drive.volume.clone()).await?;
        let counted = drive.account.inherited_bytes + charged;
        if !drive.account.borrowed && counted <= drive.max_bytes / RECONCILE_SHARE {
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
        drive.account = DriveAccount { inherited_bytes: held, ..DriveAccount::default() };
        self.drive_records.record_new_volume(drive, Batch::new()).await?;
        self.drive_records.delete_volume(old).await;
        Ok(())
    }

    async fn freeze(&self, drive: &mut DriveRecord) -> Result<VolumeId> {
        if !drive.account.lent {
            drive.account.lent = true;
            self.store.put(drive).await?;
        }
        let copy = volume(DriveId::random());
        self.copy_drive(drive, copy.clone()).await.map(|_| copy)
    }

    /// Gives the bytes that are charged to `source`.
    async fn copy_drive(&self, source: &DriveRecord, copy: VolumeId) -> Result<u64> {
        let writer = self.drive_records.writer_of(source).await?;
        if let Some(writer) = &writer {
            self.guests.flush(&writer.session).await?;
        }
        let freeze = writer.as_ref().map(|writer| writer.slot);
        let charged = self.keeper.drives().create(copy, Some(source.volume.clone()), freeze).await?;
        if let Some(guest) = writer.and_then(|writer| self.guests.get(&writer.session)) {
            log_failure(self.volume_limits.excuse_drive_copy(&guest, &source.id).await);
        }
        Ok(charged)
    }
}

#[async_trait]
impl DriveVolumes for LocalDrives {
    fn mounts_copies(&self) -> bool {
        false
    }

    async fn create(&self, drive: &DriveRecord) -> Result<()> {
        self.keeper.drives().create(drive.volume.clone(), None, None).await.map(drop)
    }

    async fn fork(&self, source: &DriveRecord, fork: VolumeId) -> Result<u64> {
        self.copy_drive(source, fork).await
    }

    async fn catch_up(&self, _: &DriveRecord) -> Result<()> {
        Ok(())
    }

    async fn open(&self, drive: &mut DriveRecord, is_writable: bool) -> Result<VolumeId> {
        if is_writable {
            self.reconcile(drive).await.map(|()| drive.volume.clone())
        } else {
            self.freeze(drive).await
        }
    }

    async fn save(&self, writer: &WriterRecord) -> Result<()> {
        self.keeper.drives().flush(writer.volume.clone()).await.map(drop)
    }
}

//! Counting what a project stores apart from its account in the pool: its records, its images, and what other hosts hold.

use std::fmt::Debug;
use std::sync::Mutex;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Result, lock};
use forkyard_model::ProjectId;
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_runtime::volume;
use forkyard_store::{DriveRecord, ImageRecord, Store};

use super::ledger::StorageLedger;

#[async_trait]
pub trait Accounting: Debug + Send + Sync {
    /// Whether the records are on another machine. They then take no room here, and others add to them.
    fn is_remote(&self) -> bool;

    /// Brings one project's entry in the ledger up to date.
    async fn count(&self, ledger: &Mutex<StorageLedger>, project: &ProjectId) -> Result<()>;

    /// The part of that which is done for all projects every few seconds.
    async fn count_all(&self, ledger: &Mutex<StorageLedger>) -> Result<()>;

    /// The volumes that count for a project even while no session uses them.
    async fn lasting_volumes(&self) -> Result<Vec<(ProjectId, (VolumeKind, VolumeId))>>;
}

/// For a single server, which holds everything itself.
#[derive(Debug, new)]
pub struct LocalAccounting {
    store: Store,
}

#[async_trait]
impl Accounting for LocalAccounting {
    fn is_remote(&self) -> bool {
        false
    }

    async fn count(&self, ledger: &Mutex<StorageLedger>, project: &ProjectId) -> Result<()> {
        let records = self.store.record_bytes_of(project).await?;
        let images = self.store.image_bytes_of(project).await?;
        let mut ledger = lock(ledger);
        let holding = ledger.of(project);
        (holding.records, holding.images) = (records, images);
        Ok(())
    }

    async fn count_all(&self, ledger: &Mutex<StorageLedger>) -> Result<()> {
        let (records, images) = (self.store.record_bytes().await?, self.store.all::<ImageRecord>().await?);
        let mut ledger = lock(ledger);
        ledger.holdings.values_mut().for_each(|holding| (holding.records, holding.images) = (0, 0));
        records.into_iter().for_each(|(project, bytes)| ledger.of(&project).records = bytes);
        for charge in images.into_iter().filter_map(|image| image.charge) {
            ledger.of(&charge.project).images += charge.bytes;
        }
        Ok(())
    }

    async fn lasting_volumes(&self) -> Result<Vec<(ProjectId, (VolumeKind, VolumeId))>> {
        let (snapshots, drives) =
            (self.store.kept_snapshots().await?, self.store.all::<DriveRecord>().await?);
        let snapshots = snapshots.into_iter().map(|it| (it.project, (VolumeKind::Snapshot, volume(it.id))));
        Ok(snapshots
            .chain(drives.into_iter().map(|it| (it.project, (VolumeKind::Drive, it.volume))))
            .collect())
    }
}

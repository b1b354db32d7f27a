//! Drives in a cluster. A drive is its latest version, which is a layer. Each session mounts a volume of its
//! own that starts as that version, and a writer's volume becomes the next version when the session ends.
//! A version that cannot be stored is pinned to its node, and sessions that mount the drive then start there.

use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Locks, Records, Result, log_failure, refuse};
use forkyard_model::{Code, DriveId, NodeId, SnapshotId};
use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_runtime::{Guests, KeeperClient, ThisHost, volume};
use forkyard_storage::{DriveLocks, DriveRecords, DriveVolumes, VolumeLimits};
use forkyard_store::{Act, Content, DriveRecord, Durability, LayerRecord, Notice, Store, WriterRecord};

use crate::layers::fetch::LayerFetcher;
use crate::layers::records::LayerRecords;
use crate::layers::save::LayerSaver;
use crate::notices::Notices;

#[derive(Debug, new)]
pub struct VersionedDrives {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    volume_limits: Arc<VolumeLimits>,
    drive_locks: Arc<DriveLocks>,
    guests: Arc<Guests>,
    drive_records: Arc<DriveRecords>,
    notices: Arc<Notices>,
    layer_records: Arc<LayerRecords>,
    fetcher: Arc<LayerFetcher>,
    saver: Arc<LayerSaver>,
    node_id: NodeId,
    /// Held while a version of the drive is made.
    #[new(default)]
    versioning: Locks<DriveId>,
}

impl VersionedDrives {
    pub async fn save_drive_in_use(&self, drive: &DriveId) -> Result<()> {
        let writer = self
            .store
            .get::<WriterRecord>(drive)
            .await?
            .filter(|writer| writer.node.as_ref() == self.host.node());
        let Some(writer) = writer else { return Ok(()) };
        self.guests.flush(&writer.session).await?;
        self.save_version(&writer, Some(writer.slot)).await
    }

    /// `freeze` is the slot of a writer that is not powered off.
    async fn save_version(&self, writer: &WriterRecord, freeze: Option<Slot>) -> Result<()> {
        let _turn = self.versioning.exclusive(writer.drive.clone()).await;
        let Some(drive) = self.store.get::<DriveRecord>(&writer.drive).await? else { return Ok(()) };
        let version = SnapshotId::random();
        // A power cut can take a new volume before it is ever written out.
        if !self.keeper.drives().take_version(writer.volume.clone(), volume(&version), freeze).await? {
            return Ok(());
        }
        if let Some(guest) = self.guests.get(&writer.session).filter(|_| freeze.is_some()) {
            log_failure(self.volume_limits.excuse_drive_copy(&guest, &drive.id).await);
        }
        let bytes = self.keeper.measure(VolumeKind::Version, volume(&version)).await?;
        let parent = match if_pinned(&self.store, drive.version.as_ref()).await? {
            Some(layer) => layer.parent().cloned(),
            None => drive.version.clone(),
        };
        let layer = self.layer_records.new_layer(
            &version,
            Content::Version { parent, max_bytes: drive.max_bytes },
            bytes,
        );
        let (drive, version) = (&drive, &version);
        self.saver
            .store_new(Some(&drive.project), layer, |stored| async move {
                let _lock = self.drive_locks.change(&drive.project, &drive.name).await;
                if self.drive_records.writer_of(drive).await?.is_none_or(|now| now.session != writer.session)
                {
                    return refuse(Code::Conflict, "The session no longer has the drive.");
                }
                let drive = self
                    .drive_records
                    .find(&drive.project, drive.id.as_ref())
                    .await?
                    .at_version(version.clone(), bytes);
                Ok(self.store.commit(stored.put(&drive), Durability::Disk).await?)
            })
            .await?;
        if if_pinned(&self.store, Some(version)).await?.is_some() {
            tracing::error!("the drive {} is pinned to this node, which alone has its files", drive.id);
            let act = Act::DrivePinned { drive: drive.name.clone(), node: self.node_id.clone() };
            self.store.note(&writer.session, act).await;
        }
        Ok(())
    }
}

#[async_trait]
impl DriveVolumes for VersionedDrives {
    fn mounts_copies(&self) -> bool {
        true
    }

    /// It has no version until its first writer has ended.
    async fn create(&self, _: &DriveRecord) -> Result<()> {
        Ok(())
    }

    /// It shares the source's version.
    async fn fork(&self, _: &DriveRecord, _: VolumeId) -> Result<u64> {
        Ok(0)
    }

    async fn catch_up(&self, drive: &DriveRecord) -> Result<()> {
        match self.drive_records.writer_of(drive).await?.and_then(|writer| writer.node) {
            Some(node) => self.notices.ask(&node, Notice::SaveDrive(drive.id.clone())).await,
            None => Ok(()),
        }
    }

    async fn open(&self, drive: &mut DriveRecord, _: bool) -> Result<VolumeId> {
        let _here = match &drive.version {
            Some(version) => Some(self.fetcher.fetch(Some(&drive.project), version).await?),
            None => None,
        };
        let own = volume(DriveId::random());
        self.keeper.drives().open_version(own.clone(), drive.version.as_ref().map(volume)).await.map(|()| own)
    }

    async fn save(&self, writer: &WriterRecord) -> Result<()> {
        self.save_version(writer, None).await
    }
}

async fn if_pinned(store: &Store, version: Option<&SnapshotId>) -> Result<Option<LayerRecord>> {
    let Some(version) = version else { return Ok(None) };
    Ok(store.get::<LayerRecord>(version.as_ref()).await?.filter(|layer| layer.pinned))
}

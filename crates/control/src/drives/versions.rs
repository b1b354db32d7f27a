//! Drives in a cluster. A drive is its latest version, which is a layer. Each session mounts a volume of its
//! own that starts as that version, and a writer's volume becomes the next version when the session ends.
//! A version that cannot be stored is pinned to its node, and sessions that mount the drive then start there.

use std::sync::Arc;

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_store::{Act, Content, DriveRecord, Durability, LayerRecord, Notice, Store, WriterRecord};
use forkyard_wire::{Code, DriveId, SnapshotId};

use crate::Control;
use crate::cluster::Cluster;
use crate::error::{Result, log_failure, refuse};
use crate::keeper::volume;

impl Control {
    /// Brings the drive's version up to what its writer, if it has one, has written by now.
    /// The caller must not hold the drive's lock.
    pub(super) async fn catch_up(&self, drive: &DriveRecord) -> Result<()> {
        match self.writer_of(drive).await?.and_then(|writer| writer.node) {
            Some(node) => self.ask(&node, Notice::SaveDrive(drive.id.clone())).await,
            None => Ok(()),
        }
    }

    /// Makes a volume for one session.
    pub(super) async fn check_out(self: &Arc<Self>, drive: &DriveRecord) -> Result<VolumeId> {
        let _here = match &drive.version {
            Some(version) => Some(self.copy_of(Some(&drive.project), version).await?),
            None => None,
        };
        let own = volume(DriveId::random());
        self.keeper.open_version(own.clone(), drive.version.as_ref().map(volume)).await.map(|()| own)
    }

    pub(crate) async fn save_drive_in_use(self: &Arc<Self>, drive: &DriveId) -> Result<()> {
        let writer =
            self.store.get::<WriterRecord>(drive).await?.filter(|writer| writer.node.as_ref() == self.node());
        let Some((cluster, writer)) = self.cluster.as_ref().zip(writer) else { return Ok(()) };
        self.flush(&writer.session).await?;
        self.save_version(cluster, &writer, Some(writer.slot)).await
    }

    /// `freeze` is the slot of a writer that is not powered off.
    pub(super) async fn save_version(
        self: &Arc<Self>,
        cluster: &Cluster,
        writer: &WriterRecord,
        freeze: Option<Slot>,
    ) -> Result<()> {
        let _turn = cluster.layers.saving.exclusive(writer.drive.to_string()).await;
        let Some(drive) = self.store.get::<DriveRecord>(&writer.drive).await? else { return Ok(()) };
        let version = SnapshotId::random();
        // A power cut can take a new volume before it is ever written out.
        if !self.keeper.take_version(writer.volume.clone(), volume(&version), freeze).await? {
            return Ok(());
        }
        if let Some(live) = self.live(&writer.session).filter(|_| freeze.is_some()) {
            log_failure(self.volume_limits.excuse_drive_copy(&live, &drive.id).await);
        }
        let bytes = self.keeper.measure(VolumeKind::Version, volume(&version)).await?;
        let parent = match if_pinned(&self.store, drive.version.as_ref()).await? {
            Some(layer) => layer.parent().cloned(),
            None => drive.version.clone(),
        };
        let layer = self.new_layer(&version, Content::Version { parent, max_bytes: drive.max_bytes }, bytes);
        let (drive, version) = (&drive, &version);
        self.store_new(cluster, Some(&drive.project), layer, |stored| async move {
            let _lock = self.drive_locks.change(&drive.project, &drive.name).await;
            if self.writer_of(drive).await?.is_none_or(|now| now.session != writer.session) {
                return refuse(Code::Conflict, "The session no longer has the drive.");
            }
            let drive = self
                .drive_record(&drive.project, drive.id.as_ref())
                .await?
                .at_version(version.clone(), bytes);
            Ok(self.store.commit(stored.put(&drive), Durability::Disk).await?)
        })
        .await?;
        if if_pinned(&self.store, Some(version)).await?.is_some() {
            tracing::error!("the drive {} is pinned to this node, which alone has its files", drive.id);
            let act = Act::DrivePinned { drive: drive.name.clone(), node: cluster.node.clone() };
            self.note(&writer.session, act).await;
        }
        Ok(())
    }
}

async fn if_pinned(store: &Store, version: Option<&SnapshotId>) -> Result<Option<LayerRecord>> {
    let Some(version) = version else { return Ok(None) };
    Ok(store.get::<LayerRecord>(version.as_ref()).await?.filter(|layer| layer.pinned))
}

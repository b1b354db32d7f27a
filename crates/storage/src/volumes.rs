//! Where images, snapshots and finished output are kept: in this host's pools alone, or also elsewhere.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Guard, Result, clock, elsewhere};
use forkyard_model::{DAY, ImageId, NodeId, ProjectId, SessionId, SnapshotId};
use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_runtime::{KeeperClient, volume};
use forkyard_store::{Batch, Durability, ImageRecord, SessionRecord, SnapshotRecord, Store};

#[async_trait]
pub trait VolumeStore: Debug + Send + Sync {
    /// Has an image, a snapshot or a drive's version in this host's pools until the guard is dropped.
    /// A snapshot's image must be here. What goes into the disks' pool has an `owner`.
    async fn fetch(&self, owner: Option<&ProjectId>, id: &str) -> Result<Guard>;

    /// The same for an image and a project's snapshot over it.
    async fn fetch_disk(
        &self,
        image: &ImageId,
        snapshot: Option<(&ProjectId, &SnapshotId)>,
    ) -> Result<[Guard; 2]> {
        let image = self.fetch(None, image.as_ref()).await?;
        match snapshot {
            Some((project, id)) => Ok([image, self.fetch(Some(project), id.as_ref()).await?]),
            None => Ok([image, Guard::default()]),
        }
    }

    /// Has a session's output here for a while, or sends the request to the one node that has it.
    async fn fetch_output(&self, session: &SessionRecord) -> Result<()>;

    /// Has the node that runs a session keep its files as they are now, so that they can be fetched as `id`.
    async fn request_copy(&self, node: &NodeId, session: SessionId, id: SnapshotId) -> Result<()>;

    /// Commits a batch that names a new snapshot, or ends a session whose output is here, and takes those files into keeping.
    async fn commit(
        &self,
        batch: Batch,
        snapshot: Option<&SnapshotRecord>,
        ended: Option<&SessionRecord>,
        durability: Durability,
    ) -> Result<()>;

    /// Takes an image that has just been unpacked into keeping. It may put the image on record as it does.
    async fn add_image(&self, image: &ImageRecord) -> Result<()>;

    /// Whether the image is on record and its files are gone.
    async fn has_lost(&self, image: &ImageRecord) -> Result<bool>;

    /// Whether the snapshot's volume is a copy that the store removes by itself.
    fn is_cached(&self, id: &SnapshotId) -> bool;

    /// At start-up: the images, snapshots and versions that belong in the pools.
    async fn recover(&self) -> Result<Vec<(VolumeKind, HashSet<VolumeId>)>>;

    /// At start-up: the volumes that no record needs, and that have the only copy of what a session wrote.
    async fn unsaved(&self) -> Result<HashSet<VolumeId>>;
}

/// A single server's pools, which have the only copy of everything.
#[derive(Debug, new)]
pub struct LocalVolumes {
    store: Store,
    keeper: Arc<KeeperClient>,
}

impl LocalVolumes {
    /// Forgets which volumes were about to be made or removed more than a day ago.
    pub async fn forget_unclaimed(&self) -> Result<()> {
        Ok(self.store.forget_unclaimed_before(clock::for_expiry().saturating_sub(DAY)).await?)
    }
}

#[async_trait]
impl VolumeStore for LocalVolumes {
    async fn fetch(&self, _: Option<&ProjectId>, _: &str) -> Result<Guard> {
        Ok(Guard::default())
    }

    async fn fetch_output(&self, _: &SessionRecord) -> Result<()> {
        Ok(())
    }

    async fn request_copy(&self, node: &NodeId, _: SessionId, _: SnapshotId) -> Result<()> {
        Err(elsewhere(node))
    }

    async fn commit(
        &self,
        batch: Batch,
        _: Option<&SnapshotRecord>,
        _: Option<&SessionRecord>,
        durability: Durability,
    ) -> Result<()> {
        Ok(self.store.commit(batch, durability).await?)
    }

    async fn add_image(&self, _: &ImageRecord) -> Result<()> {
        Ok(())
    }

    async fn has_lost(&self, image: &ImageRecord) -> Result<bool> {
        Ok(!self.keeper.volumes(VolumeKind::Image, Filter::Sealed).await?.contains(&volume(&image.id)))
    }

    fn is_cached(&self, _: &SnapshotId) -> bool {
        false
    }

    async fn recover(&self) -> Result<Vec<(VolumeKind, HashSet<VolumeId>)>> {
        let (images, snapshots) =
            (self.store.all::<ImageRecord>().await?, self.store.kept_snapshots().await?);
        Ok(vec![
            (VolumeKind::Image, images.iter().map(|image| volume(&image.id)).collect()),
            (VolumeKind::Snapshot, snapshots.iter().map(|snapshot| volume(&snapshot.id)).collect()),
            (VolumeKind::Version, HashSet::new()),
        ])
    }

    async fn unsaved(&self) -> Result<HashSet<VolumeId>> {
        Ok(HashSet::new())
    }
}

//! The volume store of a cluster: its bucket, with copies in the pools.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Guard, Result, elsewhere};
use forkyard_model::{NodeId, ProjectId, SessionId, SnapshotId};
use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_runtime::{KeeperClient, ThisHost, volume};
use forkyard_storage::{OutputDirectory, VolumeStore};
use forkyard_store::{
    Attachment, Batch, Durability, ImageRecord, LayerRecord, Notice, SandboxRecord, SessionRecord,
    SnapshotRecord, Store,
};

use crate::layers::cache::{LayerCache, kind_of};
use crate::layers::fetch::LayerFetcher;
use crate::layers::output::OutputLayers;
use crate::layers::records::LayerRecords;
use crate::layers::save::LayerSaver;
use crate::notices::Notices;

#[derive(Debug, new)]
pub struct BucketVolumes {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    cache: Arc<LayerCache>,
    output: Arc<OutputDirectory>,
    notices: Arc<Notices>,
    layer_records: Arc<LayerRecords>,
    output_layers: Arc<OutputLayers>,
    fetcher: Arc<LayerFetcher>,
    saver: Arc<LayerSaver>,
    node_id: NodeId,
}

#[async_trait]
impl VolumeStore for BucketVolumes {
    async fn fetch(&self, owner: Option<&ProjectId>, id: &str) -> Result<Guard> {
        self.fetcher.fetch(owner, id).await.map(Guard::new)
    }

    async fn fetch_output(&self, session: &SessionRecord) -> Result<()> {
        if session.stopped().is_none() {
            return Ok(());
        }
        match self.store.get::<LayerRecord>(session.id.as_ref()).await? {
            Some(LayerRecord { stored: Some(_), .. }) => {
                self.fetcher.fetch(None, &session.id).await.map(drop)
            }
            Some(LayerRecord { node: Some(node), .. }) if Some(&node) != self.host.node() => {
                Err(elsewhere(&node))
            }
            _ => Ok(()),
        }
    }

    async fn request_copy(&self, node: &NodeId, session: SessionId, id: SnapshotId) -> Result<()> {
        self.notices.ask(node, Notice::SaveView(session, id)).await
    }

    async fn commit(
        &self,
        batch: Batch,
        snapshot: Option<&SnapshotRecord>,
        ended: Option<&SessionRecord>,
        durability: Durability,
    ) -> Result<()> {
        let snapshot = snapshot.map(|snapshot| self.layer_records.snapshot_layer(snapshot));
        let layers = snapshot
            .into_iter()
            .chain(ended.map(|session| self.layer_records.output_layer(session)))
            .collect();
        self.saver.commit_with_layers(batch, layers, durability).await
    }

    /// Recording it here ensures that every image on record is in the bucket.
    async fn add_image(&self, image: &ImageRecord) -> Result<()> {
        let record =
            |stored: Batch| async move { Ok(self.store.commit(stored.put(image), Durability::Disk).await?) };
        self.saver.store_new(None, self.layer_records.image_layer(&image.id).await?, record).await
    }

    async fn has_lost(&self, _: &ImageRecord) -> Result<bool> {
        Ok(false)
    }

    fn is_cached(&self, id: &SnapshotId) -> bool {
        self.cache.has(id.as_ref())
    }

    /// Notes the whole copies that are of a layer.
    async fn recover(&self) -> Result<Vec<(VolumeKind, HashSet<VolumeId>)>> {
        let note = async |kind: Option<VolumeKind>, ids: Vec<&str>| -> Result<HashSet<VolumeId>> {
            let mut layers = self.store.layers(&ids).await?;
            layers.retain(|layer| kind_of(layer) == kind && !layer.is_stranded(&self.node_id));
            layers.iter().for_each(|layer| drop(self.cache.add(layer)));
            // Only the node that made a pinned layer has a copy, and it has a new id if it has been away.
            for layer in layers.iter().filter(|layer| layer.pinned) {
                self.store.put(&LayerRecord { node: Some(self.node_id.clone()), ..layer.clone() }).await?;
            }
            Ok(layers.iter().map(|layer| volume(&layer.id)).collect())
        };
        note(None, self.output.sessions().await?.iter().map(AsRef::as_ref).collect()).await?;
        let mut copies = Vec::new();
        for kind in [VolumeKind::Image, VolumeKind::Snapshot, VolumeKind::Version] {
            let sealed = self.keeper.volumes(kind, Filter::Sealed).await?;
            copies.push((kind, note(Some(kind), sealed.iter().map(VolumeId::as_str).collect()).await?));
        }
        self.output_layers.clear_incoming().await?;
        Ok(copies)
    }

    /// On a node that has returned: what it had not stored when it was given up.
    async fn unsaved(&self) -> Result<HashSet<VolumeId>> {
        let mut volumes = HashSet::new();

        for disk in self.keeper.volumes(VolumeKind::Disk, Filter::All).await? {
            let Ok(id) = disk.as_str().parse() else { continue };
            let Some(session) = self.store.get::<SessionRecord>(&id).await? else { continue };
            // A node that has lost its lease returns under another id, and its sessions may not be settled yet.
            let is_lost = session.node.as_ref() != self.host.node()
                && session.stopped().is_none_or(|stopped| stopped.snapshot.is_none());
            let sandbox = self.store.get::<SandboxRecord>(&session.sandbox).await?;
            if is_lost {
                volumes.extend(sandbox.filter(|sandbox| sandbox.settings.persistent).map(|_| disk));
                volumes.extend(
                    session.drives.into_iter().filter(Attachment::is_writable).map(|it| it.mount.drive),
                );
            }
        }
        for volume in self.keeper.volumes(VolumeKind::Snapshot, Filter::Sealed).await? {
            let Ok(id) = volume.as_str().parse() else { continue };
            // The layer is read first, since it is removed last.
            let layer = self.store.get::<LayerRecord>(volume.as_str()).await?;
            let snapshot = self.store.get::<SnapshotRecord>(&id).await?;
            if layer.is_some_and(|it| it.is_stranded(&self.node_id)) || snapshot.is_some_and(|it| it.lost) {
                volumes.insert(volume);
            }
        }
        Ok(volumes)
    }
}

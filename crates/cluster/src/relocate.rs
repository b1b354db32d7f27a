//! Moving a single server's data into a new cluster.
//!
//! The layers go first and the records last, in one transaction. So a move that fails can be repeated, and
//! the server's own directory is as usable afterwards as it was before.

use std::collections::HashMap;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::Result;
use forkyard_model::SnapshotId;
use forkyard_protocol::keeper::VolumeKind;
use forkyard_runtime::{KeeperClient, volume};
use forkyard_sandbox::Stopper;
use forkyard_storage::OutputDirectory;
use forkyard_store::{
    Act, Batch, Content, DriveRecord, ImageRecord, LayerRecord, Sealer, SessionRecord, Store,
};
use serde::Serialize;

use crate::join::ClusterAccess;
use crate::layers::bucket::Bucket;
use crate::layers::pack::LayerPacker;
use crate::layers::records::LayerRecords;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moved {
    pub stopped_sandboxes: usize,
    pub layers: usize,
    pub stored_bytes: u64,
}

#[derive(Debug, new)]
pub struct Relocator {
    store: Store,
    sealer: Arc<Sealer>,
    keeper: Arc<KeeperClient>,
    output: Arc<OutputDirectory>,
    stopper: Arc<Stopper>,
    layer_records: Arc<LayerRecords>,
    packer: Arc<LayerPacker>,
}

impl Relocator {
    pub async fn relocate(&self, ClusterAccess { database, bucket, key }: ClusterAccess) -> Result<Moved> {
        let cluster = Store::connect(database).await?;
        cluster.require_unused().await?;
        bucket.advance(&cluster).await?;
        let stopped_sandboxes = self.stopper.stop_all(Act::Shutdown).await?;

        let (mut batch, mut stored) = (Batch::new(), HashMap::new());
        for layer in self.unmoving_layers().await? {
            let base = layer.parent().and_then(|parent| stored.get(parent.as_ref()));
            let layer = self.packer.upload(&bucket, layer, base).await?;
            batch = batch.put(&layer);
            stored.insert(layer.id.clone(), layer);
        }
        for drive in self.store.all::<DriveRecord>().await?.into_iter().filter(|drive| drive.initialized) {
            let version = SnapshotId::random();
            let layer = self.upload_drive(&bucket, &drive, &version).await;
            self.keeper.delete(VolumeKind::Version, volume(&version)).await?;
            let layer = layer?;
            batch = batch.put(&layer).put(&drive.at_version(version, layer.bytes));
            stored.insert(layer.id.clone(), layer);
        }
        self.store.relocate(&cluster, [&key.sealer(), &self.sealer], batch).await?;
        let stored_bytes = stored.values().flat_map(|layer| &layer.stored).map(|stored| stored.size).sum();
        Ok(Moved { stopped_sandboxes, layers: stored.len(), stored_bytes })
    }

    /// The layers of all but the drives, each after its parent.
    async fn unmoving_layers(&self) -> Result<Vec<LayerRecord>> {
        let mut layers = Vec::new();
        for image in self.store.all::<ImageRecord>().await? {
            layers.push(self.layer_records.image_layer(&image.id).await?);
        }
        let mut snapshots = self.store.kept_snapshots().await?;
        snapshots.sort_by_key(|snapshot| snapshot.created_at);
        layers.extend(snapshots.iter().map(|snapshot| self.layer_records.snapshot_layer(snapshot)));
        for id in self.output.sessions().await? {
            layers.extend(
                self.store
                    .get::<SessionRecord>(&id)
                    .await?
                    .map(|session| self.layer_records.output_layer(&session)),
            );
        }
        Ok(layers)
    }

    async fn upload_drive(
        &self,
        bucket: &Bucket,
        drive: &DriveRecord,
        version: &SnapshotId,
    ) -> Result<LayerRecord> {
        self.keeper.drives().take_version(drive.volume.clone(), volume(version), None).await?;
        let bytes = self.keeper.measure(VolumeKind::Version, volume(version)).await?;
        let content = Content::Version { parent: None, max_bytes: drive.max_bytes };
        self.packer.upload(bucket, self.layer_records.new_layer(version, content, bytes), None).await
    }
}

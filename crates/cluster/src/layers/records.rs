//! The records of layers.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, clock};
use forkyard_model::{DAY, ImageId};
use forkyard_protocol::keeper::VolumeKind;
use forkyard_runtime::{KeeperClient, ThisHost, volume};
use forkyard_store::{Batch, Content, Durability, LayerRecord, SessionRecord, SnapshotRecord, Store};

#[derive(Debug, new)]
pub struct LayerRecords {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
}

impl LayerRecords {
    pub fn new_layer(&self, id: impl AsRef<str>, content: Content, bytes: u64) -> LayerRecord {
        let (id, node) = (id.as_ref().to_owned(), self.host.node().cloned());
        LayerRecord { id, content, node, bytes, stored: None, pinned: false, updated_at: clock::unique() }
    }

    pub async fn image_layer(&self, id: &ImageId) -> Result<LayerRecord> {
        Ok(self.new_layer(id, Content::Image, self.keeper.measure(VolumeKind::Image, volume(id)).await?))
    }

    pub fn snapshot_layer(&self, snapshot: &SnapshotRecord) -> LayerRecord {
        let memory_bytes = snapshot.memory.as_ref().map_or(0, |memory| memory.bytes);
        let content = Content::Snapshot {
            image: snapshot.machine.image.clone(),
            parent: snapshot.parent.clone(),
            memory_bytes,
        };
        self.new_layer(&snapshot.id, content, snapshot.size_bytes)
    }

    pub fn output_layer(&self, session: &SessionRecord) -> LayerRecord {
        self.new_layer(&session.id, Content::Output { project: session.project.clone() }, 0)
    }

    /// The record goes first, so that none ever promises an object that is gone.
    pub async fn remove_layer(&self, layer: &LayerRecord) -> Result<()> {
        // An upload may still be under way, even on a node that has lost its lease.
        let due_at = if layer.stored.is_some() { 0 } else { clock::now() + DAY };
        Ok(self.store.commit(Batch::new().remove_layer(layer, due_at), Durability::Disk).await?)
    }
}

//! Removing from the bucket what nothing needs.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, clock};
use forkyard_store::{Batch, Durability, ProjectRecord, Store};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::bucket::Bucket;
use super::output::OutputLayers;
use super::records::LayerRecords;
use crate::config::NodeConfig;

const AT_ONCE: u32 = 500;
const REMOVALS_AT_ONCE: usize = 16;

#[derive(Debug, new)]
pub struct LayerCollector {
    store: Store,
    bucket: Bucket,
    layer_records: Arc<LayerRecords>,
    output_layers: Arc<OutputLayers>,
    node_config: Arc<NodeConfig>,
}

impl LayerCollector {
    /// A layer that nothing names stays for a lease's length, for whoever asked for it to fetch it.
    pub async fn collect(&self) -> Result<()> {
        let lease = u64::try_from(self.node_config.lease.as_millis()).unwrap_or(u64::MAX);
        for project in self.store.all::<ProjectRecord>().await? {
            let expiry = clock::now().saturating_sub(project.log_retention());
            for layer in self.store.output_layers_before(&project.id, expiry).await? {
                if layer.stored.is_some() && !self.output_layers.is_kept(&layer).await? {
                    self.layer_records.remove_layer(&layer).await?;
                }
            }
        }
        loop {
            let unused = self.store.unused_layers(clock::now().saturating_sub(lease), AT_ONCE).await?;
            if unused.is_empty() {
                return remove_objects(&self.bucket, &self.store).await;
            }
            for layer in unused {
                self.layer_records.remove_layer(&layer).await?;
            }
        }
    }
}

/// The only place where objects are removed.
async fn remove_objects(bucket: &Bucket, store: &Store) -> Result<()> {
    loop {
        let due = store.due_removals(clock::now(), AT_ONCE).await?;
        if due.is_empty() {
            return Ok(());
        }
        bucket.advance(store).await?;
        let removals = stream::iter(due.clone()).map(|id| async move { bucket.remove(&id).await });
        removals.buffer_unordered(REMOVALS_AT_ONCE).try_collect::<()>().await?;
        store.commit(Batch::new().finish_removals(&due), Durability::Process).await?;
    }
}

//! Removing from the bucket what nothing needs.

use forkyard_store::{Batch, Durability, LayerRecord, Project, Store};
use forkyard_wire::DAY;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Bucket;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::{Control, clock};

const AT_ONCE: u32 = 500;
const REMOVALS_AT_ONCE: usize = 16;

impl Control {
    /// A layer that nothing names stays for a lease's length, for whoever asked for it to fetch it.
    pub(crate) async fn collect_layers(&self, cluster: &Cluster) -> Result<()> {
        let lease = u64::try_from(cluster.config.lease.as_millis()).unwrap_or(u64::MAX);
        for project in self.store.all::<Project>().await? {
            let expiry = clock::now().saturating_sub(project.log_retention());
            for layer in self.store.output_layers_before(&project.id, expiry).await? {
                if layer.stored.is_some() && !self.is_kept_output(&layer).await? {
                    self.remove_layer(&layer).await?;
                }
            }
        }
        loop {
            let unused = self.store.unused_layers(clock::now().saturating_sub(lease), AT_ONCE).await?;
            if unused.is_empty() {
                return remove_objects(&cluster.layers.bucket, &self.store).await;
            }
            for layer in unused {
                self.remove_layer(&layer).await?;
            }
        }
    }

    /// The record goes first, so that none ever promises an object that is gone.
    pub(crate) async fn remove_layer(&self, layer: &LayerRecord) -> Result<()> {
        // An upload may still be under way, even on a node that has lost its lease.
        let due_at = if layer.stored.is_some() { 0 } else { clock::now() + DAY };
        Ok(self.store.commit(Batch::new().remove_layer(layer, due_at), Durability::Disk).await?)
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

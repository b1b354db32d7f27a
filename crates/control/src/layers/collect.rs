//! Removing from the bucket what nothing needs.

use std::collections::HashSet;

use forkyard_store::{Batch, Durability, LayerRecord, Project};
use futures_util::{StreamExt, TryStreamExt};

use crate::cluster::Cluster;
use crate::error::Result;
use crate::{Control, clock};

const AT_ONCE: u32 = 500;

impl Control {
    /// A layer that nothing names stays for a lease's length, for whoever asked for it to fetch it.
    pub(crate) async fn collect_layers(&self, cluster: &Cluster) -> Result<()> {
        let lease = u64::try_from(cluster.config.lease.as_millis()).unwrap_or(u64::MAX);
        for project in self.store.all::<Project>().await? {
            let expiry = clock::now().saturating_sub(project.log_retention());
            for layer in self.store.output_layers_before(&project.id, expiry).await? {
                if layer.stored.is_some() && !self.is_kept_output(&layer).await? {
                    self.remove_layer(cluster, &layer).await?;
                }
            }
        }
        loop {
            let unused = self.store.unused_layers(clock::now().saturating_sub(lease), AT_ONCE).await?;
            if unused.is_empty() {
                return Ok(());
            }
            for layer in unused {
                self.remove_layer(cluster, &layer).await?;
            }
        }
    }

    /// The record goes first, so that none ever promises an object that is gone.
    pub(crate) async fn remove_layer(&self, cluster: &Cluster, layer: &LayerRecord) -> Result<()> {
        self.store.commit(Batch::new().remove(layer), Durability::Disk).await?;
        let (bucket, id) = (cluster.layers.bucket.clone(), layer.id.clone());
        // Nobody waits for a bucket that is away. What this misses is a stray.
        let removal = tokio::spawn(async move { bucket.remove(&id).await });
        if layer.stored.is_some() {
            drop(removal.await);
        }
        Ok(())
    }

    /// Removes the objects that have no record, which a crash or a lost node leaves.
    pub(crate) async fn remove_stray_objects(&self, cluster: &Cluster) -> Result<()> {
        let bucket = &cluster.layers.bucket;
        bucket.claim(&self.store).await?;
        let mut pages = bucket.ids().try_chunks(AT_ONCE as usize);
        while let Some(page) = pages.next().await {
            let ids = page.map_err(|broken| broken.1)?;
            let layers = self.store.layers(&ids.iter().map(String::as_str).collect::<Vec<_>>()).await?;
            let recorded: HashSet<_> = layers.into_iter().map(|layer| layer.id).collect();
            for stray in ids.iter().filter(|id| !recorded.contains(*id)) {
                tracing::info!("removing the stray layer {stray:?}");
                bucket.remove(stray).await?;
            }
        }
        Ok(())
    }
}

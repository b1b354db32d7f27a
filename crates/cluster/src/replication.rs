//! In a cluster a snapshot is safe once its layer is in the bucket.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Result, refuse};
use forkyard_model::{Code, SnapshotId};
use forkyard_storage::Replication;
use forkyard_store::{LayerRecord, SnapshotRecord, Store};

use crate::config::NodeConfig;
use crate::layers::save::LayerSaver;
use crate::layers::wait::{LayerWaiter, STORE_TIMEOUT, late};

#[derive(Debug, new)]
pub struct BucketReplication {
    store: Store,
    waiter: Arc<LayerWaiter>,
    saver: Arc<LayerSaver>,
    node_config: Arc<NodeConfig>,
}

#[async_trait]
impl Replication for BucketReplication {
    async fn await_safe(&self, id: &SnapshotId) -> Result<()> {
        if self.waiter.settled_layer(id.as_ref()).await?.is_some_and(|layer| layer.pinned) {
            let problem = "cannot be stored in the cluster's bucket, so it would not outlast its node";
            return refuse(Code::Conflict, format_args!("{id} {problem}. The server's log has the cause."));
        }
        Ok(())
    }

    async fn await_upload(&self, id: &SnapshotId) {
        self.saver.await_saver(id).await;
    }

    async fn await_reportable(&self, id: &SnapshotId) -> Result<()> {
        if !self.node_config.stops_wait {
            return Ok(());
        }
        // A large upload is waited for however long it takes, unless uploads are failing.
        while tokio::time::timeout(STORE_TIMEOUT, self.saver.await_saver(id)).await.is_err() {
            if self.saver.has_failed_within(STORE_TIMEOUT) {
                return late(id.as_ref());
            }
        }
        self.waiter.settled_layer(id.as_ref()).await.map(drop)
    }

    async fn is_at_risk(&self, id: &SnapshotId) -> Result<bool> {
        Ok(self.store.get::<LayerRecord>(id.as_ref()).await?.is_some_and(|layer| layer.stored.is_none()))
    }

    async fn is_fallback(&self, id: &SnapshotId) -> Result<bool> {
        for child in self.store.kept_children(id).await? {
            if self.is_at_risk(&child.id).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn safe_among(&self, snapshots: &[SnapshotRecord]) -> Result<Option<HashSet<SnapshotId>>> {
        let layers =
            self.store.layers(&snapshots.iter().map(|it| it.id.as_ref()).collect::<Vec<_>>()).await?;
        let stored = layers.iter().filter(|layer| layer.stored.is_some());
        Ok(Some(stored.filter_map(|layer| layer.id.parse().ok()).collect()))
    }
}

//! What a node does unasked. Some of it is for the whole cluster, and falls to whoever holds one lock.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use forkyard_store::Store;
use forkyard_wire::NodeState;

use super::Cluster;
use crate::Control;
use crate::error::{Result, log_failure};
use crate::layers::{Owner, give_up_node};
use crate::lifecycle::{TIDY_INTERVAL, every};

const LOSS_INTERVAL: Duration = Duration::from_secs(1);
/// Unused layers are looked for once in this many leases.
const LEASES_PER_COLLECTION: u32 = 4;

impl Cluster {
    /// Ends the node if the bucket is no longer its database's, since nothing that it stored would be safe.
    async fn check_bucket(&self, store: &Store) -> Result<()> {
        if let Owner::Another(problem) = self.layers.bucket.owner(store, None).await? {
            tracing::error!("could not use the bucket: {problem}");
            self.lease.revoke();
        }
        Ok(())
    }
}

impl Control {
    /// Starts what other nodes may be waiting for, even while this one recovers.
    pub(crate) fn attend_cluster(self: &Arc<Self>) {
        let control = Arc::clone(self);
        tokio::spawn(async move {
            if let Some(cluster) = &control.cluster {
                tokio::join!(control.keep_watch(cluster), control.keep_listening(cluster));
            }
        });
    }

    /// For a server that is about to take requests.
    pub async fn open_for_work(self: &Arc<Self>) -> Result<()> {
        match &self.cluster {
            Some(cluster) => {
                for node in &cluster.config.give_up_nodes {
                    give_up_node(&self.store, &self.drive_locks, node).await?;
                }
                cluster.lease.enter_state(NodeState::Ready).await;
            }
            None => self.start_webhooks().await?,
        }
        Ok(())
    }

    pub(crate) async fn keep_node_tidy(self: &Arc<Self>, cluster: &Cluster) -> Infallible {
        let own = tokio::join!(
            every(TIDY_INTERVAL, || self.sweep_output()),
            every(cluster.config.lease / 2, || self.trim_cache(cluster)),
            every(cluster.config.lease / 2, || cluster.check_bucket(&self.store)),
            self.do_shared_chores(cluster),
        );
        own.0
    }

    async fn do_shared_chores(self: &Arc<Self>, cluster: &Cluster) -> Infallible {
        let _ours = self.store.claim(|| "chores".to_owned(), true).await;
        tracing::info!("this node now does the cluster's chores");
        while log_failure(self.start_webhooks().await).is_none() {
            tokio::time::sleep(LOSS_INTERVAL).await;
        }
        let shared = tokio::join!(
            every(LOSS_INTERVAL, || self.settle_losses()),
            every(TIDY_INTERVAL, || self.tidy_records()),
            every(cluster.config.lease * LEASES_PER_COLLECTION, || self.collect_layers(cluster)),
            every(cluster.config.lease / 2, || cluster.layers.bucket.advance(&self.store)),
            async { log_failure(self.collect_all_transient().await) },
        );
        shared.0
    }
}

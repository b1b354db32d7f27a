//! What a node does unasked. Some of it is for the whole cluster, and falls to whoever holds one lock.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, every, log_failure};
use forkyard_model::NodeState;
use forkyard_sandbox::{Janitor, TIDY_INTERVAL};
use forkyard_storage::{DriveLocks, OutputDirectory, Snapshots};
use forkyard_store::Store;
use forkyard_tenancy::Webhooks;

use crate::config::NodeConfig;
use crate::layers::bucket::Bucket;
use crate::layers::collect::LayerCollector;
use crate::layers::ownership::BucketOwner;
use crate::layers::pinned::give_up_node;
use crate::layers::trim::CacheTrimmer;
use crate::lease::Lease;
use crate::loss::LossSettler;

const LOSS_INTERVAL: Duration = Duration::from_secs(1);
/// Unused layers are looked for once in this many leases.
const LEASES_PER_COLLECTION: u32 = 4;

#[derive(Debug, new)]
pub struct Chores {
    store: Store,
    drive_locks: Arc<DriveLocks>,
    bucket: Bucket,
    lease: Arc<Lease>,
    output: Arc<OutputDirectory>,
    snapshots: Arc<Snapshots>,
    webhooks: Arc<Webhooks>,
    janitor: Arc<Janitor>,
    collector: Arc<LayerCollector>,
    trimmer: Arc<CacheTrimmer>,
    loss_settler: Arc<LossSettler>,
    node_config: Arc<NodeConfig>,
}

impl Chores {
    pub async fn run(&self) -> Infallible {
        let own = tokio::join!(
            every(TIDY_INTERVAL, || self.output.sweep()),
            every(self.node_config.lease / 2, || self.trimmer.trim()),
            every(self.node_config.lease / 2, || self.check_bucket()),
            self.do_shared_chores(),
        );
        own.0
    }

    async fn do_shared_chores(&self) -> Infallible {
        let _ours = self.store.claim(|| "chores".to_owned(), true).await;
        tracing::info!("this node now does the cluster's chores");
        while log_failure(self.webhooks.start_workers().await).is_none() {
            tokio::time::sleep(LOSS_INTERVAL).await;
        }
        let shared = tokio::join!(
            every(LOSS_INTERVAL, || self.loss_settler.settle()),
            every(TIDY_INTERVAL, || self.janitor.tidy()),
            every(self.node_config.lease * LEASES_PER_COLLECTION, || self.collector.collect()),
            every(self.node_config.lease / 2, || self.bucket.advance(&self.store)),
            async { log_failure(self.snapshots.collect_all_transient().await) },
        );
        shared.0
    }

    /// Ends the node if the bucket is no longer its database's, since nothing that it stored would be safe.
    async fn check_bucket(&self) -> Result<()> {
        if let BucketOwner::Another(problem) = self.bucket.owner(&self.store, None).await? {
            tracing::error!("could not use the bucket: {problem}");
            self.lease.revoke();
        }
        Ok(())
    }

    /// Lets the layers of the nodes that the operator has given up be lost, and then takes new sandboxes.
    pub async fn become_ready(&self) -> Result<()> {
        for node in &self.node_config.give_up_nodes {
            give_up_node(&self.store, &self.drive_locks, node).await?;
        }
        self.lease.enter_state(NodeState::Ready).await;
        Ok(())
    }
}

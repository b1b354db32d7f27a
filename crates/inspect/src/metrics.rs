//! Answering a scrape of the server's metrics.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::Result;
use forkyard_protocol::storage::PoolKind;
use forkyard_runtime::{Guests, KeeperClient, Metrics, ServerLevels};
use forkyard_sandbox::{Membership, PreparedPool, StandbyPool};
use forkyard_storage::HostDisk;

#[derive(Debug, new)]
pub struct MetricsExporter {
    keeper: Arc<KeeperClient>,
    metrics: Arc<Metrics>,
    membership: Arc<dyn Membership>,
    guests: Arc<Guests>,
    disk: Arc<HostDisk>,
    prepared: Arc<PreparedPool>,
    standbys: Arc<StandbyPool>,
}

impl MetricsExporter {
    /// In the OpenMetrics text format.
    pub async fn scrape(&self) -> Result<String> {
        self.metrics.encode(&ServerLevels {
            node: self.membership.own_node().map(|own| (own.state, own.load)),
            prepared: self.prepared.count(),
            standbys: self.standbys.count(),
            paused: self.guests.count().saturating_sub(self.guests.awake().len()),
            running: self.guests.all().iter().map(|guest| guest.engine).collect(),
            host_free_bytes: self.disk.space()?.free_bytes,
            pool_free_bytes: self.keeper.measure_pool(PoolKind::Disks).await?.free,
        })
    }
}

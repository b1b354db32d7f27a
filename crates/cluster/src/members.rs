//! What this node knows of the others, and tells them of itself.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Guard, Result, lock, log_failure};
use forkyard_model::{Node, NodeId, NodeState};
use forkyard_protocol::sharing::HostMemory;
use forkyard_runtime::{Guests, KeeperClient};
use forkyard_sandbox::{Membership, Peer};
use forkyard_storage::HostDisk;
use forkyard_store::{NodeRecord, Store};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::NodeConfig;
use crate::lease::Lease;

/// A node's load is in percent of this.
pub const FULL: u32 = 100;
const REFRESH_AFTER: Duration = Duration::from_millis(500);
/// A node with this much of its memory in use, in percent, is full.
const FULL_MEMORY: u64 = 90;

#[derive(Debug)]
struct KnownNode {
    record: NodeRecord,
    gone: CancellationToken,
    avoided_until: Option<Instant>,
}

#[derive(Debug, new)]
pub struct Members {
    store: Store,
    keeper: Arc<KeeperClient>,
    lease: Arc<Lease>,
    guests: Arc<Guests>,
    disk: Arc<HostDisk>,
    node_id: NodeId,
    node_config: Arc<NodeConfig>,
    #[new(default)]
    known: Mutex<HashMap<NodeId, KnownNode>>,
    /// Keeps an older list from replacing a newer one.
    #[new(default)]
    refreshing: tokio::sync::Mutex<()>,
    /// By this node's memory and disk, as last measured.
    #[new(default)]
    own_host_load: AtomicU32,
    #[new(default)]
    relays: TaskTracker,
}

impl Members {
    pub async fn keep_watching(&self) -> Infallible {
        loop {
            log_failure(self.watch_once().await);
            tokio::time::sleep(REFRESH_AFTER).await;
        }
    }

    async fn watch_once(&self) -> Result<()> {
        if self.lease.is_steady() {
            for NodeRecord { id, name, .. } in self.store.expel_lapsed(self.node_config.lease / 2).await? {
                tracing::warn!("{id} on {name} has lost its lease");
            }
        }
        self.refresh_members().await?;
        let HostMemory { total_bytes, free_bytes } = self.keeper.measure_memory().await?;
        let by_memory = (100 - free_bytes * 100 / total_bytes) * 100 / FULL_MEMORY;
        let by_disk = if self.disk.shortage(0).await? > 0 { FULL } else { 0 };
        let load = by_disk.max(by_memory.try_into().unwrap_or(u32::MAX));
        self.own_host_load.store(load, Ordering::Relaxed);
        self.own_record();
        Ok(())
    }

    pub async fn refresh_members(&self) -> Result<()> {
        let _turn = self.refreshing.lock().await;
        let records = self.store.all::<NodeRecord>().await?;
        let mut known = lock(&self.known);
        let mut former = std::mem::take(&mut *known);
        for record in records {
            let (gone, avoided_until) = former
                .remove(&record.id)
                .map(|member| (member.gone, member.avoided_until))
                .unwrap_or_default();
            known.insert(record.id.clone(), KnownNode { record, gone, avoided_until });
        }
        former.values().for_each(|member| member.gone.cancel());
        Ok(())
    }

    /// This node's record, with its load as of now.
    pub fn own_record(&self) -> NodeRecord {
        let running = u32::try_from(self.guests.count()).unwrap_or(u32::MAX);
        let by_host = self.own_host_load.load(Ordering::Relaxed);
        self.lease.note_load(running, (running * 100 / self.node_config.capacity).max(by_host));
        self.lease.record()
    }

    /// The other nodes, but for those that could not be reached lately.
    pub fn reachable_others(&self) -> Vec<NodeRecord> {
        let is_reachable =
            |member: &&KnownNode| member.avoided_until.is_none_or(|until| until < Instant::now());
        let known = lock(&self.known);
        let records = known.values().filter(is_reachable).map(|member| member.record.clone());
        records.filter(|record| record.id != self.node_id).collect()
    }

    /// Returns once no request is being passed on.
    pub async fn relays_end(&self) {
        self.relays.close();
        self.relays.wait().await;
    }
}

#[async_trait]
impl Membership for Members {
    async fn nodes(&self) -> Result<Vec<Node>> {
        let describe = |NodeRecord { id, name, address, state, running, load }| Node {
            id,
            name,
            address: address.to_string(),
            state,
            running_sandboxes: running,
            load_percent: load,
        };
        Ok(self.store.all().await?.into_iter().map(describe).collect())
    }

    fn own_node(&self) -> Option<NodeRecord> {
        Some(self.own_record())
    }

    fn is_ready(&self) -> bool {
        self.lease.record().state == NodeState::Ready
    }

    async fn peer(&self, node: &NodeId) -> Option<Peer> {
        let find = || {
            let known = lock(&self.known);
            known.get(node).map(|member| Peer { address: member.record.address, gone: member.gone.clone() })
        };
        if find().is_none() {
            log_failure(self.refresh_members().await);
        }
        find()
    }

    fn avoid(&self, node: &NodeId) {
        if let Some(member) = lock(&self.known).get_mut(node) {
            member.avoided_until = Some(Instant::now() + self.node_config.lease);
        }
    }

    fn begin_relay(&self) -> Guard {
        Guard::new(self.relays.token())
    }
}

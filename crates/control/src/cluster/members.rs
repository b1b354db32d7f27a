//! What this node knows of the others, and tells them of itself.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use forkyard_protocol::sharing::HostMemory;
use forkyard_store::NodeRecord;
use forkyard_wire::{Node, NodeId, NodeList, NodeState};
use tokio_util::sync::CancellationToken;

use super::Cluster;
use super::placement::FULL;
use crate::Control;
use crate::error::{Result, log_failure};
use crate::locks::lock;

const REFRESH_AFTER: Duration = Duration::from_millis(500);
/// A node with this much of its memory in use, in percent, is full.
const FULL_MEMORY: u64 = 90;

#[derive(Debug, Default)]
pub(super) struct Members {
    known: Mutex<HashMap<NodeId, Member>>,
    /// Keeps an older list from replacing a newer one.
    refreshing: tokio::sync::Mutex<()>,
    /// By this node's memory and disk, as last measured.
    own_host_load: AtomicU32,
}

#[derive(Debug)]
struct Member {
    record: NodeRecord,
    gone: CancellationToken,
    avoided_until: Option<Instant>,
}

/// The way to another node.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Cancelled once it has left or been expelled.
    pub gone: CancellationToken,
}

impl Cluster {
    /// The other nodes, but for those that could not be reached lately.
    pub(super) fn reachable_others(&self) -> Vec<NodeRecord> {
        let is_reachable = |member: &&Member| member.avoided_until.is_none_or(|until| until < Instant::now());
        let known = lock(&self.members.known);
        let records = known.values().filter(is_reachable).map(|member| member.record.clone());
        records.filter(|record| record.id != self.node).collect()
    }
}

impl Control {
    pub async fn nodes(&self) -> Result<NodeList> {
        let records = if self.cluster.is_some() { self.store.all::<NodeRecord>().await? } else { Vec::new() };
        let view = |NodeRecord { id, name, address, state, running, load }| Node {
            id,
            name,
            address: address.to_string(),
            state,
            running_sandboxes: running,
            load_percent: load,
        };
        Ok(NodeList { nodes: records.into_iter().map(view).collect() })
    }

    /// Whether a load balancer should send requests here.
    pub fn is_ready(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.lease.record().state == NodeState::Ready)
    }

    pub(super) fn is_starting(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.lease.record().state == NodeState::Starting)
    }

    /// Absent if the node is no member.
    pub async fn peer(&self, node: &NodeId) -> Option<Peer> {
        let cluster = self.cluster.as_ref()?;
        let find = || {
            let known = lock(&cluster.members.known);
            known.get(node).map(|member| Peer { address: member.record.address, gone: member.gone.clone() })
        };
        if find().is_none() {
            log_failure(self.refresh_members(cluster).await);
        }
        find()
    }

    /// For a node that could not be reached: no sandbox is placed there for the length of a lease.
    pub fn avoid(&self, node: &NodeId) {
        if let Some(cluster) = &self.cluster
            && let Some(member) = lock(&cluster.members.known).get_mut(node)
        {
            member.avoided_until = Some(Instant::now() + cluster.config.lease);
        }
    }

    pub(super) async fn keep_watch(self: &Arc<Self>, cluster: &Cluster) -> Infallible {
        loop {
            log_failure(self.watch_once(cluster).await);
            tokio::time::sleep(REFRESH_AFTER).await;
        }
    }

    async fn watch_once(&self, cluster: &Cluster) -> Result<()> {
        if cluster.lease.is_steady() {
            for NodeRecord { id, name, .. } in self.store.expel_lapsed(cluster.config.lease / 2).await? {
                tracing::warn!("{id} on {name} has lost its lease");
            }
        }
        self.refresh_members(cluster).await?;
        let HostMemory { total_bytes, free_bytes } = self.keeper.measure_memory().await?;
        let by_memory = (100 - free_bytes * 100 / total_bytes) * 100 / FULL_MEMORY;
        let by_disk = if self.disk_shortage(0).await? > 0 { FULL } else { 0 };
        let load = by_disk.max(by_memory.try_into().unwrap_or(u32::MAX));
        cluster.members.own_host_load.store(load, Ordering::Relaxed);
        self.own_record(cluster);
        Ok(())
    }

    async fn refresh_members(&self, cluster: &Cluster) -> Result<()> {
        let _turn = cluster.members.refreshing.lock().await;
        let records = self.store.all::<NodeRecord>().await?;
        let mut known = lock(&cluster.members.known);
        let mut former = std::mem::take(&mut *known);
        for record in records {
            let (gone, avoided_until) = former
                .remove(&record.id)
                .map(|member| (member.gone, member.avoided_until))
                .unwrap_or_default();
            known.insert(record.id.clone(), Member { record, gone, avoided_until });
        }
        former.values().for_each(|member| member.gone.cancel());
        Ok(())
    }

    /// This node's record, with its load as of now.
    pub(crate) fn own_record(&self, cluster: &Cluster) -> NodeRecord {
        let running = u32::try_from(lock(&self.live).len()).unwrap_or(u32::MAX);
        let by_host = cluster.members.own_host_load.load(Ordering::Relaxed);
        cluster.lease.note_load(running, (running * 100 / cluster.config.capacity).max(by_host));
        cluster.lease.record()
    }
}

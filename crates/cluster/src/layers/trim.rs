//! Removing the copies that this node can do without.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use derive_new::new;
use forkyard_common::Result;
use forkyard_model::NodeId;
use forkyard_runtime::{KeeperClient, Metrics, volume};
use forkyard_sandbox::PreparedPool;
use forkyard_storage::{HostDisk, OutputDirectory};
use forkyard_store::{Content, DriveRecord, Store};

use super::cache::LayerCache;
use crate::config::NodeConfig;

/// The cache is trimmed when it holds more than this many times the room that is left.
const MOST_PER_FREE_BYTE: u64 = 4;

#[derive(Debug, new)]
pub struct CacheTrimmer {
    store: Store,
    keeper: Arc<KeeperClient>,
    metrics: Arc<Metrics>,
    cache: Arc<LayerCache>,
    disk: Arc<HostDisk>,
    output: Arc<OutputDirectory>,
    prepared: Arc<PreparedPool>,
    node_id: NodeId,
    node_config: Arc<NodeConfig>,
}

impl CacheTrimmer {
    /// Removes the copies of what has been deleted, and then the least lately used while there are more than
    /// the budget, or the disk is short. A copy stays for a lease's length after its last use, and while a record of this node needs it.
    pub async fn trim(&self) -> Result<()> {
        self.metrics.set_pinned_layers(self.store.pinned_layers(&self.node_id).await?.len());
        let cache = &self.cache;
        let mut idle = cache.idle(self.node_config.lease);
        let wanted =
            self.store.wanted_layers(&idle.iter().map(|(_, id)| id.as_str()).collect::<Vec<_>>()).await?;
        // Copies count against their project's share, so idle ones must go well before they could use it up.
        let shortage = self.disk.shortage(cache.bytes() / MOST_PER_FREE_BYTE).await?;
        let mut excess = cache.bytes().saturating_sub(self.node_config.cache_budget).max(shortage);
        if excess == 0 && wanted.len() == idle.len() {
            return Ok(());
        }
        let needed = self.needed_copies().await?;
        idle.retain(|(_, id)| !needed.contains(id));
        idle.sort_by_key(|(_, id)| wanted.contains(id));
        for (since, id) in idle {
            if excess == 0 && wanted.contains(&id) {
                break;
            }
            excess = excess.saturating_sub(self.evict(&id, since).await?);
        }
        Ok(())
    }

    /// Sessions are read before layers, since a stop hands a copy over from the one to the other.
    async fn needed_copies(&self) -> Result<HashSet<String>> {
        let mut needed = HashSet::new();
        for session in self.store.unfinished_sessions(Some(&self.node_id)).await? {
            needed.insert(session.machine.image.to_string());
            needed.extend(session.source_snapshot.map(|id| id.to_string()));
            for attachment in session.drives.iter().filter(|attachment| attachment.is_writable()) {
                let drive = self.store.get::<DriveRecord>(&attachment.drive).await?;
                needed.extend(drive.and_then(|drive| drive.version).map(|id| id.to_string()));
            }
        }
        for layer in self.store.layers_only_on(&self.node_id).await? {
            needed.extend(layer.parent().map(ToString::to_string));
            if let Content::Snapshot { image, .. } = &layer.content {
                needed.insert(image.to_string());
            }
            needed.insert(layer.id);
        }
        Ok(needed)
    }

    /// Says how many bytes that freed.
    async fn evict(&self, id: &str, idle_since: Instant) -> Result<u64> {
        self.prepared.discard_of(|image| image.as_ref() == id).await;
        let _turn = self.cache.lock_copy(id).await;
        let Some(copy) = self.cache.take_if_idle_since(id, idle_since) else { return Ok(0) };
        match copy.kind {
            Some(kind) => self.keeper.delete(kind, volume(id)).await?,
            None => self.output.remove(id).await?,
        }
        Ok(copy.bytes)
    }
}

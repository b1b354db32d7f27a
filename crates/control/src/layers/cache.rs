//! The copies that this node has, and removing those that it can do without.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_store::{Content, DriveRecord, LayerRecord};

use crate::Control;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::keeper::volume;
use crate::locks::lock;

/// The cache is trimmed when it holds more than this many times the room that is left.
const MOST_PER_FREE_BYTE: u64 = 4;

#[derive(Debug, Default)]
pub struct Cache(Mutex<HashMap<String, Copy>>);

#[derive(Debug)]
struct Copy {
    /// Absent for output, which is a directory of the server's.
    kind: Option<VolumeKind>,
    bytes: u64,
    /// Each loan shares this.
    last_used: Arc<Mutex<Instant>>,
}

/// Keeps a copy from being removed. On a single server it stands for nothing.
#[derive(Debug, Default)]
pub struct Loan(Option<Arc<Mutex<Instant>>>);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.iter().for_each(|last_used| *lock(last_used) = Instant::now());
    }
}

impl Copy {
    fn idle_since(&self) -> Option<Instant> {
        (Arc::strong_count(&self.last_used) == 1).then(|| *lock(&self.last_used))
    }
}

fn kind_of(layer: &LayerRecord) -> Option<VolumeKind> {
    match layer.content {
        Content::Image => Some(VolumeKind::Image),
        Content::Snapshot { .. } => Some(VolumeKind::Snapshot),
        Content::Version { .. } => Some(VolumeKind::Version),
        Content::Output { .. } => None,
    }
}

impl Cache {
    pub fn add(&self, layer: &LayerRecord) -> Loan {
        let kind = kind_of(layer);
        let mut copies = lock(&self.0);
        let fresh = Copy { kind, bytes: 0, last_used: Arc::new(Instant::now().into()) };
        let copy = copies.entry(layer.id.clone()).or_insert(fresh);
        copy.bytes = layer.bytes;
        Loan(Some(Arc::clone(&copy.last_used)))
    }

    pub fn has(&self, id: &str) -> bool {
        lock(&self.0).contains_key(id)
    }

    pub fn lend(&self, id: &str) -> Option<Loan> {
        lock(&self.0).get(id).map(|copy| Loan(Some(Arc::clone(&copy.last_used))))
    }

    fn bytes(&self) -> u64 {
        lock(&self.0).values().map(|copy| copy.bytes).sum()
    }

    /// Those that have had no loan for that long, the least lately used first.
    fn idle(&self, duration: Duration) -> Vec<(Instant, String)> {
        let copies = lock(&self.0);
        let idle = copies.iter().filter_map(|(id, copy)| Some((copy.idle_since()?, id.clone())));
        let mut idle: Vec<_> = idle.filter(|(since, _)| since.elapsed() > duration).collect();
        idle.sort_unstable();
        idle
    }

    fn take_if_idle_since(&self, id: &str, since: Instant) -> Option<Copy> {
        let mut copies = lock(&self.0);
        (copies.get(id)?.idle_since() == Some(since)).then(|| copies.remove(id))?
    }
}

impl Control {
    /// At start-up: notes the whole copies that are of a layer, and gives their ids.
    pub(crate) async fn recover_cache(
        &self,
        cluster: &Cluster,
    ) -> Result<Vec<(VolumeKind, HashSet<VolumeId>)>> {
        let note = async |kind: Option<VolumeKind>, ids: Vec<&str>| -> Result<HashSet<VolumeId>> {
            let mut layers = self.store.layers(&ids).await?;
            layers.retain(|layer| kind_of(layer) == kind && !layer.is_stranded(&cluster.node));
            layers.iter().for_each(|layer| drop(cluster.layers.cache.add(layer)));
            // Only the node that made a pinned layer has a copy, and it has a new id if it has been away.
            for layer in layers.iter().filter(|layer| layer.pinned) {
                self.store.put(&LayerRecord { node: Some(cluster.node.clone()), ..layer.clone() }).await?;
            }
            Ok(layers.iter().map(|layer| volume(&layer.id)).collect())
        };
        note(None, self.sessions_with_output().await?.iter().map(AsRef::as_ref).collect()).await?;
        let mut copies = Vec::new();
        for kind in [VolumeKind::Image, VolumeKind::Snapshot, VolumeKind::Version] {
            let sealed = self.keeper.volumes(kind, Filter::Sealed).await?;
            copies.push((kind, note(Some(kind), sealed.iter().map(VolumeId::as_str).collect()).await?));
        }
        self.clear_incoming_output().await?;
        Ok(copies)
    }

    /// Once nothing is left to sweep, since these start tools. No saver may be at work.
    pub(crate) async fn resume_saving(self: &Arc<Self>, cluster: &Cluster) -> Result<()> {
        for layer in self.store.layers_only_on(&cluster.node).await? {
            self.start_saving(cluster, layer).await;
        }
        Ok(())
    }

    /// Removes the copies of what has been deleted, and then the least lately used while there are more than
    /// the budget, or the disk is short. A copy stays for a lease's length after its last use, and while a record of this node needs it.
    pub(crate) async fn trim_cache(&self, cluster: &Cluster) -> Result<()> {
        cluster.layers.pinned.store(self.store.pinned_layers(&cluster.node).await?.len(), Ordering::Relaxed);
        let cache = &cluster.layers.cache;
        let mut idle = cache.idle(cluster.config.lease);
        let wanted =
            self.store.wanted_layers(&idle.iter().map(|(_, id)| id.as_str()).collect::<Vec<_>>()).await?;
        // Copies count against their project's share, so idle ones must go well before they could use it up.
        let shortage = self.disk_shortage(cache.bytes() / MOST_PER_FREE_BYTE).await?;
        let mut excess = cache.bytes().saturating_sub(cluster.config.cache_budget).max(shortage);
        if excess == 0 && wanted.len() == idle.len() {
            return Ok(());
        }
        let needed = self.needed_copies(cluster).await?;
        idle.retain(|(_, id)| !needed.contains(id));
        idle.sort_by_key(|(_, id)| wanted.contains(id));
        for (since, id) in idle {
            if excess == 0 && wanted.contains(&id) {
                break;
            }
            excess = excess.saturating_sub(self.evict(cluster, &id, since).await?);
        }
        Ok(())
    }

    /// Sessions are read before layers, since a stop hands a copy over from the one to the other.
    async fn needed_copies(&self, cluster: &Cluster) -> Result<HashSet<String>> {
        let mut needed = HashSet::new();
        for session in self.store.unfinished_sessions(Some(&cluster.node)).await? {
            needed.insert(session.machine.image.to_string());
            needed.extend(session.source_snapshot.map(|id| id.to_string()));
            for attachment in session.drives.iter().filter(|attachment| attachment.is_writable()) {
                let drive = self.store.get::<DriveRecord>(&attachment.drive).await?;
                needed.extend(drive.and_then(|drive| drive.version).map(|id| id.to_string()));
            }
        }
        for layer in self.store.layers_only_on(&cluster.node).await? {
            needed.extend(layer.parent().map(ToString::to_string));
            if let Content::Snapshot { image, .. } = &layer.content {
                needed.insert(image.to_string());
            }
            needed.insert(layer.id);
        }
        Ok(needed)
    }

    /// Says how many bytes that freed.
    async fn evict(&self, cluster: &Cluster, id: &str, idle_since: Instant) -> Result<u64> {
        self.scrap_prepared(|image| image.as_ref() == id).await;
        let _turn = cluster.layers.fetching.exclusive(id.to_owned()).await;
        let Some(copy) = cluster.layers.cache.take_if_idle_since(id, idle_since) else { return Ok(0) };
        match copy.kind {
            Some(kind) => self.keeper.delete(kind, volume(id)).await?,
            None => self.remove_output(id).await?,
        }
        Ok(copy.bytes)
    }
}

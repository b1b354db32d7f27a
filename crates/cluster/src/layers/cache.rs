//! The copies that this node has.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use forkyard_common::{Locks, lock};
use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Content, LayerRecord};
use tokio::sync::OwnedRwLockWriteGuard;

#[derive(Debug, Default)]
pub struct LayerCache {
    copies: Mutex<HashMap<String, CachedCopy>>,
    /// Held while a copy is made or removed.
    changing: Locks<String>,
}

#[derive(Debug)]
pub struct CachedCopy {
    /// Absent for output, which is a directory of the server's.
    pub kind: Option<VolumeKind>,
    pub bytes: u64,
    /// Each guard shares this.
    last_used: Arc<Mutex<Instant>>,
}

/// Keeps a copy from being removed.
#[derive(Debug, Default)]
pub struct CacheGuard(Option<Arc<Mutex<Instant>>>);

impl Drop for CacheGuard {
    fn drop(&mut self) {
        self.0.iter().for_each(|last_used| *lock(last_used) = Instant::now());
    }
}

impl CachedCopy {
    fn idle_since(&self) -> Option<Instant> {
        (Arc::strong_count(&self.last_used) == 1).then(|| *lock(&self.last_used))
    }
}

pub fn kind_of(layer: &LayerRecord) -> Option<VolumeKind> {
    match layer.content {
        Content::Image => Some(VolumeKind::Image),
        Content::Snapshot { .. } => Some(VolumeKind::Snapshot),
        Content::Version { .. } => Some(VolumeKind::Version),
        Content::Output { .. } => None,
    }
}

impl LayerCache {
    pub fn add(&self, layer: &LayerRecord) -> CacheGuard {
        let kind = kind_of(layer);
        let mut copies = lock(&self.copies);
        let fresh = CachedCopy { kind, bytes: 0, last_used: Arc::new(Instant::now().into()) };
        let copy = copies.entry(layer.id.clone()).or_insert(fresh);
        copy.bytes = layer.copy_bytes();
        CacheGuard(Some(Arc::clone(&copy.last_used)))
    }

    pub fn has(&self, id: &str) -> bool {
        lock(&self.copies).contains_key(id)
    }

    pub fn borrow(&self, id: &str) -> Option<CacheGuard> {
        lock(&self.copies).get(id).map(|copy| CacheGuard(Some(Arc::clone(&copy.last_used))))
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.copies).values().map(|copy| copy.bytes).sum()
    }

    /// Those that have had no guard for that long, the least lately used first.
    pub fn idle(&self, duration: Duration) -> Vec<(Instant, String)> {
        let copies = lock(&self.copies);
        let idle = copies.iter().filter_map(|(id, copy)| Some((copy.idle_since()?, id.clone())));
        let mut idle: Vec<_> = idle.filter(|(since, _)| since.elapsed() > duration).collect();
        idle.sort_unstable();
        idle
    }

    pub fn take_if_idle_since(&self, id: &str, since: Instant) -> Option<CachedCopy> {
        let mut copies = lock(&self.copies);
        (copies.get(id)?.idle_since() == Some(since)).then(|| copies.remove(id))?
    }

    /// Held while the copy is made or removed.
    pub async fn lock_copy(&self, id: &str) -> OwnedRwLockWriteGuard<()> {
        self.changing.exclusive(id.to_owned()).await
    }
}

//! A lock for each key, which exists only while someone holds it or waits for it.
//!
//! [`Locks`] are this process's own. [`ClusterLocks`] also keep other nodes out, if there are any.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use forkyard_store::{Claim, Store};
use serde::Serialize;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

pub type ReadLock = OwnedRwLockReadGuard<()>;
pub type SharedLock = ClusterGuard<ReadLock>;
pub type ExclusiveLock<T = ()> = ClusterGuard<OwnedRwLockWriteGuard<T>>;

#[derive(Debug)]
pub struct ClusterGuard<G> {
    _claim: Claim,
    pub guard: G,
}

#[derive(Debug)]
pub struct ClusterLocks<K, T = ()> {
    /// Nodes of different releases must agree on this, and on how a key is written.
    kind: &'static str,
    store: Store,
    own: Locks<K, T>,
}

impl<K: Ord + Hash + Clone + Serialize, T: Default> ClusterLocks<K, T> {
    pub fn new(kind: &'static str, store: &Store) -> Self {
        Self { kind, store: store.clone(), own: Locks::default() }
    }

    pub async fn shared(&self, key: K) -> ClusterGuard<OwnedRwLockReadGuard<T>> {
        let guard = self.own.shared(key.clone()).await;
        ClusterGuard { _claim: self.store.claim(|| self.name(&key), false).await, guard }
    }

    pub async fn exclusive(&self, key: K) -> ExclusiveLock<T> {
        let guard = self.own.exclusive(key.clone()).await;
        ClusterGuard { _claim: self.store.claim(|| self.name(&key), true).await, guard }
    }

    /// Takes them in order, so that two such calls cannot wait for each other.
    pub async fn exclusive_all(&self, keys: BTreeSet<K>) -> Vec<ExclusiveLock<T>> {
        let mut guards = Vec::new();
        for key in keys {
            guards.push(self.exclusive(key).await);
        }
        guards
    }

    pub async fn try_exclusive(&self, key: K) -> Option<ExclusiveLock<T>> {
        let guard = self.own.try_exclusive(key.clone())?;
        Some(ClusterGuard { _claim: self.store.try_claim(|| self.name(&key), true).await?, guard })
    }

    fn name(&self, key: &K) -> String {
        serde_json::json!([self.kind, key]).to_string()
    }
}

/// Each lock guards a `T`, in which its holder can leave word for those who wait.
#[derive(Debug)]
pub struct Locks<K, T = ()>(Mutex<HashMap<K, Weak<RwLock<T>>>>);

impl<K, T> Default for Locks<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Hash, T: Default> Locks<K, T> {
    pub async fn shared(&self, key: K) -> OwnedRwLockReadGuard<T> {
        self.entry(key).read_owned().await
    }

    pub async fn exclusive(&self, key: K) -> OwnedRwLockWriteGuard<T> {
        self.entry(key).write_owned().await
    }

    pub fn try_exclusive(&self, key: K) -> Option<OwnedRwLockWriteGuard<T>> {
        self.entry(key).try_write_owned().ok()
    }

    pub fn is_free(&self, key: K) -> bool {
        self.try_exclusive(key).is_some()
    }

    fn entry(&self, key: K) -> Arc<RwLock<T>> {
        let mut locks = lock(&self.0);
        if let Some(existing) = locks.get(&key).and_then(Weak::upgrade) {
            return existing;
        }
        // Sweeping only when the table would otherwise grow keeps the cost of a call constant.
        if locks.len() == locks.capacity() {
            locks.retain(|_, entry| entry.strong_count() > 0);
        }
        let fresh = Arc::default();
        locks.insert(key, Arc::downgrade(&fresh));
        fresh
    }
}

/// Locks a plain collection, which a panic elsewhere cannot have left inconsistent.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps something as it is until it is dropped. What that takes is known only to whoever gave it out.
#[derive(Default)]
pub struct Guard {
    _held: Option<Box<dyn Send + Sync>>,
}

impl Guard {
    pub fn new(held: impl Send + Sync + 'static) -> Self {
        Self { _held: Some(Box::new(held)) }
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Guard").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_held_key_survives_the_sweeping_of_the_others() {
        let locks = Locks::<u32>::default();
        let held = locks.exclusive(0).await;
        for key in 1..10_000 {
            drop(locks.exclusive(key).await);
        }
        assert!(lock(&locks.0).len() < 100);
        assert!(locks.shared(0).now_or_never().is_none());
        drop(held);
        locks.shared(0).await;
    }
}

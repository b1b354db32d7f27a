//! A lock for each key, which exists only while someone holds it or waits for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

pub type Shared = OwnedRwLockReadGuard<()>;
pub type Exclusive = OwnedRwLockWriteGuard<()>;

#[derive(Debug)]
pub struct Locks<K>(Mutex<HashMap<K, Weak<RwLock<()>>>>);

impl<K> Default for Locks<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash> Locks<K> {
    pub async fn shared(&self, key: K) -> Shared {
        self.entry(key).read_owned().await
    }

    pub async fn exclusive(&self, key: K) -> Exclusive {
        self.entry(key).write_owned().await
    }

    fn entry(&self, key: K) -> Arc<RwLock<()>> {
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_held_key_survives_the_sweeping_of_the_others() {
        let locks = Locks::default();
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

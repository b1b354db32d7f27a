//! A listener's connections that no project is paying for, and which of them to close when there are too many.
//!
//! Nothing tells those without a key apart, since a flood can come from a caller's own address. So the one that
//! has been idle longest goes. Those that have served a project wait apart, where the project with the most loses one.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::lock;

/// A new connection has at least this long for its handshake and its request. Meanwhile further ones wait in
/// the kernel, where they hold no descriptor.
const GRACE: Duration = Duration::from_millis(500);
/// Accepting pauses while this many have been told to close, and still hold their descriptors.
const MAX_CLOSING: usize = 16;

#[derive(Debug)]
pub struct IdleConnections {
    max_new: usize,
    max_kept: usize,
    state: Mutex<IdleState>,
    left: Notify,
}

/// By [`IdleGuard::number`], so the longest idle is first.
type Queue = BTreeMap<u64, IdleEntry>;

#[derive(Debug, Default)]
struct IdleState {
    new: Queue,
    kept: HashMap<Arc<str>, Queue>,
    kept_count: usize,
    closing: usize,
    last_number: u64,
}

#[derive(Debug)]
struct IdleEntry {
    added: Instant,
    close: CancellationToken,
}

/// A connection is idle until this is dropped. If it has not been told to close by then, it will not be.
#[derive(Debug)]
pub struct IdleGuard {
    all: Arc<IdleConnections>,
    project: Option<Arc<str>>,
    number: u64,
}

impl IdleConnections {
    pub fn new(max_new: u64, max_kept: u64) -> Self {
        let [max_new, max_kept] = [max_new, max_kept].map(|max| max.max(1).try_into().unwrap_or(usize::MAX));
        Self { max_new, max_kept, state: Mutex::default(), left: Notify::new() }
    }

    /// Resolves when one more connection may be accepted.
    pub async fn make_room(&self) {
        while let Err(wait) = self.try_make_room() {
            let _ = timeout(wait, self.left.notified()).await;
        }
    }

    fn try_make_room(&self) -> Result<(), Duration> {
        let state = &mut *lock(&self.state);
        if state.closing >= MAX_CLOSING {
            return Err(GRACE);
        }
        let is_full = state.new.len() >= self.max_new;
        if let Some(longest) = state.new.first_entry().filter(|_| is_full) {
            let age = longest.get().added.elapsed();
            if age < GRACE {
                return Err(GRACE - age);
            }
            longest.remove().close.cancel();
            state.closing += 1;
        }
        Ok(())
    }

    /// `project` is the one that the connection has just served, if any.
    pub fn add(self: &Arc<Self>, project: Option<Arc<str>>, close: CancellationToken) -> IdleGuard {
        let mut state = lock(&self.state);
        if project.is_some() && state.kept_count >= self.max_kept {
            state.close_one_of_the_largest();
        }
        let number = state.insert(project.as_ref(), IdleEntry { added: Instant::now(), close });
        IdleGuard { all: Arc::clone(self), project, number }
    }
}

impl IdleState {
    fn insert(&mut self, project: Option<&Arc<str>>, entry: IdleEntry) -> u64 {
        self.last_number += 1;
        self.kept_count += usize::from(project.is_some());
        let queue =
            project.map_or(&mut self.new, |project| self.kept.entry(Arc::clone(project)).or_default());
        queue.insert(self.last_number, entry);
        self.last_number
    }

    fn remove(&mut self, project: Option<&Arc<str>>, number: u64) -> Option<IdleEntry> {
        let Some(project) = project else { return self.new.remove(&number) };
        let queue = self.kept.get_mut(project)?;
        let entry = queue.remove(&number)?;
        if queue.is_empty() {
            self.kept.remove(project);
        }
        self.kept_count -= 1;
        Some(entry)
    }

    fn close_one_of_the_largest(&mut self) -> Option<()> {
        let (project, queue) = self.kept.iter().max_by_key(|(_, queue)| queue.len())?;
        let (project, longest) = (Arc::clone(project), *queue.keys().next()?);
        self.remove(Some(&project), longest)?.close.cancel();
        self.closing += 1;
        Some(())
    }
}

impl IdleGuard {
    /// Makes it the last to be closed. Its grace is not renewed, or a busy crowd could keep newcomers waiting.
    pub fn refresh(&mut self) {
        let mut state = lock(&self.all.state);
        if let Some(entry) = state.remove(self.project.as_ref(), self.number) {
            self.number = state.insert(self.project.as_ref(), entry);
        }
    }
}

impl Drop for IdleGuard {
    fn drop(&mut self) {
        let mut state = lock(&self.all.state);
        if state.remove(self.project.as_ref(), self.number).is_none() {
            state.closing -= 1;
        }
        self.all.left.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(all: &Arc<IdleConnections>, project: Option<&str>) -> (IdleGuard, CancellationToken) {
        let close = CancellationToken::new();
        (all.add(project.map(Arc::from), close.clone()), close)
    }

    #[tokio::test]
    async fn a_newcomer_displaces_the_longest_idle_without_a_key_once_its_grace_is_over() {
        let (all, began) = (Arc::new(IdleConnections::new(2, 2)), Instant::now());
        let mut held = [Some("project"), None, None].map(|project| add(&all, project));
        held[1].0.refresh();
        all.make_room().await;
        assert!(began.elapsed() >= GRACE);
        assert_eq!(held.each_ref().map(|(_, close)| close.is_cancelled()), [false, false, true]);
    }

    #[test]
    fn a_project_that_keeps_too_many_loses_its_own() {
        let all = Arc::new(IdleConnections::new(1, 3));
        let held = [None, Some("victim"), Some("hog"), Some("hog"), Some("hog")].map(|it| add(&all, it));
        assert_eq!(
            held.each_ref().map(|(_, close)| close.is_cancelled()),
            [false, false, true, false, false]
        );
        drop(held);
        let state = lock(&all.state);
        assert_eq!([state.new.len(), state.kept.len(), state.kept_count, state.closing], [0; 4]);
    }
}

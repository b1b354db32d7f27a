//! Whose layer is uploaded next. A stop waits for its upload, so none may queue behind another project's.

use forkyard_common::Locks;
use forkyard_model::ProjectId;
use tokio::sync::{OwnedRwLockWriteGuard, Semaphore, SemaphorePermit};

/// Beside the one upload that each project can always have.
const SHARED_TURNS: usize = 3;
/// Each upload has a tool, and up to three parts in memory.
const MOST_AT_ONCE: usize = 16;

#[derive(Debug)]
pub struct UploadTurns {
    /// Images belong to no project, and count as one.
    own: Locks<Option<ProjectId>>,
    shared: Semaphore,
    all: Semaphore,
}

#[derive(Debug)]
pub struct UploadTurn<'a> {
    _own: Option<OwnedRwLockWriteGuard<()>>,
    _shared: Option<SemaphorePermit<'a>>,
    _among_all: Option<SemaphorePermit<'a>>,
}

impl Default for UploadTurns {
    fn default() -> Self {
        Self {
            own: Locks::default(),
            shared: Semaphore::new(SHARED_TURNS),
            all: Semaphore::new(MOST_AT_ONCE),
        }
    }
}

impl UploadTurns {
    pub async fn take(&self, project: Option<&ProjectId>) -> UploadTurn<'_> {
        let (_own, _shared) = tokio::select! {
            biased;
            own = self.own.exclusive(project.cloned()) => (Some(own), None),
            shared = self.shared.acquire() => (None, shared.ok()),
        };
        UploadTurn { _own, _shared, _among_all: self.all.acquire().await.ok() }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_project_that_has_all_the_turns_that_it_can_get_holds_up_only_itself() {
        let (turns, hog) = (UploadTurns::default(), ProjectId::random());
        let take = |project: &ProjectId| turns.take(Some(project)).now_or_never();
        let mut held: Vec<_> = std::iter::from_fn(|| take(&hog)).collect();
        assert_eq!(held.len(), SHARED_TURNS + 1);
        assert!(take(&ProjectId::random()).is_some());
        drop(held.pop());
        assert!(take(&hog).is_some());
    }
}

//! How many tool sandboxes each project runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use forkyard_common::lock;
use forkyard_model::ProjectId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A tool sandbox takes a slot for as long as its caller dawdles, and all projects share the slots.
const MAX_TOOLS: usize = 64;

#[derive(Debug, Default)]
pub struct ToolTurns(Mutex<HashMap<ProjectId, Arc<Semaphore>>>);

impl ToolTurns {
    /// Waits until the project may run one more tool sandbox.
    pub async fn take(&self, project: &ProjectId) -> OwnedSemaphorePermit {
        let turns = Arc::clone(
            lock(&self.0).entry(project.clone()).or_insert_with(|| Semaphore::new(MAX_TOOLS).into()),
        );
        turns.acquire_owned().await.expect("the semaphore is never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_project_with_all_its_tools_running_holds_up_only_itself() {
        let (tools, busy) = (ToolTurns::default(), ProjectId::random());
        let turn = |project: &ProjectId| tools.take(project).now_or_never();
        let mut turns: Vec<_> = (0..MAX_TOOLS).map(|_| turn(&busy).unwrap()).collect();
        assert!(turn(&busy).is_none());
        assert!(turn(&ProjectId::random()).is_some());
        drop(turns.pop());
        assert!(turn(&busy).is_some());
    }
}

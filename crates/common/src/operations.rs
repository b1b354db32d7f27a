//! Work that runs to its end even if its caller hangs up.

use std::sync::Arc;

use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::error::{During, Result};

/// The operations that are under way, for which the server waits before it ends.
#[derive(Clone, Debug, Default)]
pub struct Operations(TaskTracker);

impl Operations {
    /// Runs `operation` on a service in a task of its own, so that dropping the caller cannot leave it half done.
    pub async fn run<S, T, F>(&self, service: &Arc<S>, operation: impl FnOnce(Arc<S>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: Send + 'static,
    {
        self.0.spawn(operation(Arc::clone(service)).in_current_span()).await.during("finish the operation")?
    }

    /// For work that no caller waits for.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(work);
    }

    /// For work that already has a task of its own.
    pub fn track<F: Future>(&self, work: F) -> impl Future<Output = F::Output> {
        self.0.track_future(work)
    }

    /// Resolves when none is under way.
    pub async fn idle(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

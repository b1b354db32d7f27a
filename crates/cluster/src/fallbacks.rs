//! Removing the snapshots that were spared only because a newer one was not safe yet.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, log_failure};
use forkyard_storage::Snapshots;
use forkyard_store::{SandboxRecord, SnapshotRecord, Store};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::layers::save::NewlySafe;

#[derive(Debug, new)]
pub struct FallbackRemover {
    store: Store,
    snapshots: Arc<Snapshots>,
}

impl FallbackRemover {
    pub async fn keep_removing(self: Arc<Self>, mut newly_safe: UnboundedReceiver<NewlySafe>) {
        while let Some(NewlySafe { snapshot, pending }) = newly_safe.recv().await {
            let this = Arc::clone(&self);
            tokio::spawn(async move {
                log_failure(this.remove_fallbacks_of(snapshot).await);
                drop(pending);
            });
        }
    }

    async fn remove_fallbacks_of(&self, snapshot: SnapshotRecord) -> Result<()> {
        if let Some(sandbox) = self.store.get::<SandboxRecord>(&snapshot.sandbox).await? {
            self.snapshots.evict(&sandbox).await?;
        }
        self.snapshots.collect_transient(&snapshot.project, snapshot.parent).await
    }
}

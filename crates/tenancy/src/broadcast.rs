//! Putting a change in force on every server that shares the records.

use std::fmt::Debug;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::Result;
use forkyard_store::{Batch, Durability, Notice, Store};
use futures_util::future::BoxFuture;

#[async_trait]
pub trait Broadcast: Debug + Send + Sync {
    /// Commits a change durably, and returns when it is in force everywhere. `apply` is what the notice asks of
    /// this process, for an implementation that does not deliver notices to their own sender.
    async fn announce(&self, change: Batch, notice: Notice, apply: BoxFuture<'_, Result<()>>) -> Result<()>;
}

/// For a single server.
#[derive(Debug, new)]
pub struct LocalBroadcast {
    store: Store,
}

#[async_trait]
impl Broadcast for LocalBroadcast {
    async fn announce(&self, change: Batch, _: Notice, apply: BoxFuture<'_, Result<()>>) -> Result<()> {
        self.store.commit(change, Durability::Disk).await?;
        apply.await
    }
}

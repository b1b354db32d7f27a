//! Having other nodes act. It all goes through the database, so a node that cannot be told is one that is about
//! to lose its lease.

use std::time::Duration;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Result, poll, refuse};
use forkyard_model::{Code, NodeId};
use forkyard_store::{Batch, Durability, Notice, NoticeId, Store};
use forkyard_tenancy::Broadcast;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

const ASK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, new)]
pub struct Notices {
    store: Store,
}

impl Notices {
    /// Returns when the node has acted, or has lost its lease.
    pub async fn ask(&self, node: &NodeId, notice: Notice) -> Result<()> {
        let id = NoticeId::random();
        self.store.commit(Batch::new().post(&id, &notice, Some(node)), Durability::Process).await?;
        let Ok(done) = timeout(ASK_TIMEOUT, self.await_notice(&id)).await else {
            self.store.commit(Batch::new().dismiss(&id, None), Durability::Process).await?;
            return refuse(
                Code::Unavailable,
                format_args!("The files are on {node}, which has not stored them in time."),
            );
        };
        done
    }

    async fn await_notice(&self, id: &NoticeId) -> Result<()> {
        poll(|| async { Ok((!self.store.is_posted(id).await?).then_some(())) }).await
    }
}

#[async_trait]
impl Broadcast for Notices {
    /// This node is sent the notice like any other.
    async fn announce(&self, change: Batch, notice: Notice, _: BoxFuture<'_, Result<()>>) -> Result<()> {
        let id = NoticeId::random();
        self.store.commit(change.post(&id, &notice, None), Durability::Disk).await?;
        self.await_notice(&id).await
    }
}

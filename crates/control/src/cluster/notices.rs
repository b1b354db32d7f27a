//! Having other nodes act, and acting for them. It all goes through the database, so a node that cannot
//! be told is one that is about to lose its lease.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_store::{Batch, Durability, Notice, NoticeId};
use forkyard_wire::{Code, NodeId};
use tokio::time::{sleep, timeout};

use super::{Cluster, poll};
use crate::Control;
use crate::error::{Result, log_failure, refuse};
use crate::locks::lock;

/// How often a node looks for notices, and for the events of other nodes.
const INTERVAL: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(120);

impl Control {
    /// Commits a change durably, and returns when it is in force everywhere.
    pub(crate) async fn announce(self: &Arc<Self>, change: Batch, notice: Notice) -> Result<()> {
        if self.cluster.is_none() {
            self.store.commit(change, Durability::Disk).await?;
            return self.act_on(notice).await;
        }
        let id = NoticeId::random();
        self.store.commit(change.post(&id, &notice, None), Durability::Disk).await?;
        self.await_notice(&id).await
    }

    /// Returns when the node has acted, or has lost its lease.
    pub(crate) async fn ask(&self, node: &NodeId, notice: Notice) -> Result<()> {
        let id = NoticeId::random();
        self.store.commit(Batch::new().post(&id, &notice, Some(node)), Durability::Process).await?;
        let Ok(done) = timeout(PATIENCE, self.await_notice(&id)).await else {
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

    pub(super) async fn keep_listening(self: &Arc<Self>, cluster: &Cluster) -> Infallible {
        let (in_hand, mut heads) = (Arc::new(Mutex::new(HashSet::new())), HashMap::new());
        loop {
            log_failure(self.store.hear_other_nodes(&mut heads).await.map_err(Into::into));
            // Read first, so that one that is finished during the query is not taken for new.
            let known: HashSet<NoticeId> = lock(&in_hand).clone();
            let notices = log_failure(self.store.notices(&cluster.node).await.map_err(Into::into));
            for (id, notice) in notices.into_iter().flatten().filter(|(id, _)| !known.contains(id)) {
                let (control, in_hand) = (Arc::clone(self), Arc::clone(&in_hand));
                lock(&in_hand).insert(id.clone());
                tokio::spawn(async move {
                    if log_failure(control.see_to(&id, notice).await).is_none() {
                        sleep(RETRY_AFTER).await;
                    }
                    lock(&in_hand).remove(&id);
                });
            }
            sleep(INTERVAL).await;
        }
    }

    async fn see_to(self: &Arc<Self>, id: &NoticeId, notice: Notice) -> Result<()> {
        self.act_on(notice).await?;
        Ok(self.store.commit(Batch::new().dismiss(id, self.node()), Durability::Process).await?)
    }

    /// Each can be repeated.
    async fn act_on(self: &Arc<Self>, notice: Notice) -> Result<()> {
        if matches!(notice, Notice::SaveDrive(_) | Notice::Still(..)) && self.is_starting() {
            return refuse(Code::Unavailable, "A node stores no files until it has recovered its own.");
        }
        match notice {
            Notice::Revoked(hash) => self.cut_users_of(hash).await,
            Notice::Rules(project) => self.put_in_force(&project).await?,
            Notice::Webhooks => self.muster_couriers().await?,
            Notice::SaveDrive(drive) => self.save_drive_in_use(&drive).await?,
            Notice::Still(session, id) => self.save_still(&session, id).await?,
        }
        Ok(())
    }
}

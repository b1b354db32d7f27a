//! Acting on what other nodes ask of this one.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, lock, log_failure, refuse};
use forkyard_model::{Code, NodeId, NodeState, SessionId, SnapshotId};
use forkyard_runtime::{Guests, KeeperClient, ThisHost, volume};
use forkyard_storage::VolumeLimits;
use forkyard_store::{Batch, Content, Durability, Notice, NoticeId, SessionRecord, Store};
use forkyard_tenancy::{Authenticator, EgressRules, Webhooks};
use tokio::time::sleep;

use crate::drives::VersionedDrives;
use crate::layers::records::LayerRecords;
use crate::layers::save::LayerSaver;
use crate::lease::Lease;

/// How often a node looks for notices, and for the events of other nodes.
const INTERVAL: Duration = Duration::from_millis(100);

const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, new)]
pub struct NoticeListener {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    volume_limits: Arc<VolumeLimits>,
    lease: Arc<Lease>,
    guests: Arc<Guests>,
    authenticator: Arc<Authenticator>,
    rules: Arc<EgressRules>,
    webhooks: Arc<Webhooks>,
    layer_records: Arc<LayerRecords>,
    saver: Arc<LayerSaver>,
    versioned_drives: Arc<VersionedDrives>,
    node_id: NodeId,
}

impl NoticeListener {
    pub async fn keep_listening(self: &Arc<Self>) -> Infallible {
        let (in_progress, mut heads) = (Arc::new(Mutex::new(HashSet::new())), HashMap::new());
        loop {
            log_failure(self.store.hear_other_nodes(&mut heads).await.map_err(Into::into));
            // Read first, so that one that is finished during the query is not taken for new.
            let known: HashSet<NoticeId> = lock(&in_progress).clone();
            let notices = log_failure(self.store.notices(&self.node_id).await.map_err(Into::into));
            for (id, notice) in notices.into_iter().flatten().filter(|(id, _)| !known.contains(id)) {
                let (this, in_progress) = (Arc::clone(self), Arc::clone(&in_progress));
                lock(&in_progress).insert(id.clone());
                tokio::spawn(async move {
                    if log_failure(this.handle_notice(&id, notice).await).is_none() {
                        sleep(RETRY_AFTER).await;
                    }
                    lock(&in_progress).remove(&id);
                });
            }
            sleep(INTERVAL).await;
        }
    }

    async fn handle_notice(&self, id: &NoticeId, notice: Notice) -> Result<()> {
        self.act_on(notice).await?;
        Ok(self.store.commit(Batch::new().dismiss(id, self.host.node()), Durability::Process).await?)
    }

    /// Each can be repeated.
    async fn act_on(&self, notice: Notice) -> Result<()> {
        if matches!(notice, Notice::SaveDrive(_) | Notice::SaveView(..))
            && self.lease.record().state == NodeState::Starting
        {
            return refuse(Code::Unavailable, "A node stores no files until it has recovered its own.");
        }
        match notice {
            Notice::Revoked(hash) => self.authenticator.end_requests_of(hash).await,
            Notice::Rules(project) => self.rules.apply(&project).await?,
            Notice::Webhooks => self.webhooks.sync_workers().await?,
            Notice::SaveDrive(drive) => self.versioned_drives.save_drive_in_use(&drive).await?,
            Notice::SaveView(session, id) => self.save_view(&session, id).await?,
        }
        Ok(())
    }

    /// Stores nothing if the session has ended meanwhile, and the asker then says to try again.
    async fn save_view(&self, session: &SessionId, id: SnapshotId) -> Result<()> {
        let session = self
            .store
            .get::<SessionRecord>(session)
            .await?
            .filter(|session| self.guests.get(&session.id).is_some());
        let Some(session) = session else { return Ok(()) };
        self.guests.flush(&session.id).await?;
        let written = self.keeper.snapshot(volume(&session.id), volume(&id), Some(session.slot)).await?;
        let Some(written) = written else { return Ok(()) };
        if let Some(guest) = self.guests.get(&session.id) {
            log_failure(self.volume_limits.excuse_checkpoint(&session, &guest, written).await);
        }
        let content = Content::Snapshot {
            image: session.machine.image,
            parent: session.source_snapshot,
            memory_bytes: 0,
        };
        let layer = self.layer_records.new_layer(id, content, session.inherited_bytes + written);
        self.saver
            .store_new(Some(&session.project), layer, async |stored| {
                Ok(self.store.commit(stored, Durability::Process).await?)
            })
            .await
    }
}

//! Counting a project's storage over all the nodes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Result, lock};
use forkyard_model::{MIB, NodeId, ProjectId, SessionId};
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::storage::{AccountRequest, MAX_PER_ACCOUNT_REQUEST};
use forkyard_runtime::KeeperClient;
use forkyard_storage::{Accounting, ClusterUse, StorageLedger, written_by};
use forkyard_store::{Batch, Durability, Store};

#[derive(Debug, new)]
pub struct ClusterAccounting {
    store: Store,
    keeper: Arc<KeeperClient>,
    node_id: NodeId,
    /// What the cluster has been told of each session here.
    #[new(default)]
    published: tokio::sync::Mutex<HashMap<SessionId, u64>>,
}

impl ClusterAccounting {
    /// Tells the cluster what this node's sessions have written, to the nearest mebibyte.
    async fn publish(&self, ledger: &Mutex<StorageLedger>) -> Result<()> {
        let mut published = self.published.lock().await;
        let (mut sums, mut volumes) = (HashMap::new(), Vec::new());
        for session in self.store.unfinished_sessions(Some(&self.node_id)).await? {
            sums.insert(session.id.clone(), lock(ledger).output_of(&session.id));
            volumes.extend(written_by(&session).into_iter().map(|volume| (session.id.clone(), volume)));
        }
        for page in volumes.chunks(MAX_PER_ACCOUNT_REQUEST) {
            let volumes = page.iter().map(|(_, volume)| volume.clone()).collect();
            let (charges, _) = self.keeper.accounts().read(AccountRequest::ReadCharges { volumes }).await?;
            page.iter()
                .zip(charges)
                .for_each(|((id, _), bytes)| *sums.entry(id.clone()).or_default() += bytes);
        }
        sums.values_mut().for_each(|bytes| *bytes = (*bytes + MIB / 2) / MIB * MIB);
        let changed: Vec<_> =
            sums.iter().filter(|(id, bytes)| published.get(*id).unwrap_or(&0) != *bytes).collect();
        if !changed.is_empty() {
            let batch =
                changed.into_iter().fold(Batch::new(), |batch, (id, bytes)| batch.session_bytes(id, *bytes));
            self.store.commit(batch, Durability::Process).await?;
        }
        *published = sums;
        Ok(())
    }
}

#[async_trait]
impl Accounting for ClusterAccounting {
    fn is_remote(&self) -> bool {
        true
    }

    async fn count(&self, ledger: &Mutex<StorageLedger>, project: &ProjectId) -> Result<()> {
        let records = self.store.record_bytes_of(project).await?;
        let images = self.store.image_bytes_of(project).await?;
        let holding = *lock(ledger).of(project);
        if holding.is_writer() {
            self.publish(ledger).await?;
        }
        let total = self.store.cluster_bytes(project).await? + images + records;
        lock(ledger).of(project).cluster = Some(ClusterUse { total, records, here: holding.here() });
        Ok(())
    }

    async fn count_all(&self, ledger: &Mutex<StorageLedger>) -> Result<()> {
        self.store.commit(Batch::new().fold_record_bytes(), Durability::Process).await?;
        self.publish(ledger).await
    }

    /// A node's snapshots are copies, which it drops when it needs the room.
    async fn lasting_volumes(&self) -> Result<Vec<(ProjectId, (VolumeKind, VolumeId))>> {
        Ok(Vec::new())
    }
}

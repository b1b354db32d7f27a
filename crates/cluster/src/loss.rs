//! Settling what a node took along when it lost its lease. It can commit nothing by now, and each step
//! here can be repeated.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Records, Result, WithEvents, clock};
use forkyard_inspect::TemplateBuilder;
use forkyard_model::{NodeId, SandboxId, SessionId, SnapshotId};
use forkyard_sandbox::{LockedSandbox, SandboxLocks, SessionEnder};
use forkyard_storage::{Replication, Snapshots};
use forkyard_store::{
    Act, Batch, Durability, LayerRecord, SandboxRecord, SessionRecord, SnapshotRecord, Store,
};

use crate::layers::records::LayerRecords;

#[derive(Debug, new)]
pub struct LossSettler {
    store: Store,
    replication: Arc<dyn Replication>,
    snapshots: Arc<Snapshots>,
    sandbox_locks: Arc<SandboxLocks>,
    ender: Arc<SessionEnder>,
    template_builder: Arc<TemplateBuilder>,
    layer_records: Arc<LayerRecords>,
}

impl LossSettler {
    pub async fn settle(&self) -> Result<()> {
        for node in self.store.lost_nodes().await? {
            for session in self.store.unfinished_sessions(Some(&node)).await? {
                self.lose_session(&session, &node).await?;
            }
            // Newest first, so that a sandbox that falls back passes over them all at once.
            for layer in self.store.unstored_layers(&node).await?.into_iter().rev() {
                if let Ok(id) = layer.id.parse() {
                    self.lose_snapshot(&id, &node).await?;
                }
                self.layer_records.remove_layer(&layer).await?;
            }
            self.store.commit(Batch::new().abandon_boots(Some(&node)), Durability::Process).await?;
            self.template_builder.remove_builders(Some(&node)).await?;
        }
        Ok(())
    }

    async fn lose_session(&self, session: &SessionRecord, node: &NodeId) -> Result<()> {
        let locked = self.sandbox_locks.relock(session).await?;
        let Some(mut locked) = locked.filter(|locked| locked.session.stopped().is_none()) else {
            return Ok(());
        };
        let LockedSandbox { sandbox, session, .. } = &mut locked;
        if sandbox.settings.persistent
            && !session.superseded
            && let Some(checkpoint) = self.last_safe_snapshot(&sandbox.id, &session.id).await?
        {
            sandbox.current_snapshot = Some(checkpoint);
        }
        self.fall_back(sandbox, node).await?;
        self.ender.record_loss(&mut locked).await
    }

    /// It is marked as deleted last, since clients delete a sandbox whose snapshot is.
    async fn lose_snapshot(&self, id: &SnapshotId, node: &NodeId) -> Result<()> {
        let Some(snapshot) = self.store.get::<SnapshotRecord>(id).await?.filter(|it| !it.deleted) else {
            return Ok(());
        };
        for sandbox in self.store.sandboxes_resuming_from(&snapshot).await? {
            let _lock = self.sandbox_locks.lock_name(&sandbox.project, &sandbox.name).await;
            if let Some(mut sandbox) = self.store.get::<SandboxRecord>(&sandbox.id).await?
                && sandbox.current_snapshot.as_ref() == Some(id)
            {
                self.fall_back(&mut sandbox, node).await?;
                self.store.put(&sandbox).await?;
            }
        }
        let (mut snapshot, _lock) = self.snapshots.lock_one(&snapshot.project, id).await?;
        snapshot.mark_deleted(clock::now());
        snapshot.lost = true;
        snapshot.pins.clear();
        let name = self.store.get::<SandboxRecord>(&snapshot.sandbox).await?.map(|sandbox| sandbox.name);
        let batch = Batch::new().put(&snapshot).snapshot_deleted(name.as_deref(), &snapshot);
        Ok(self.store.commit(batch, Durability::Disk).await?)
    }

    /// If the sandbox's snapshot went with the node, gives it the latest that is left of its line. Either
    /// way, notes for `explain` what it resumes from.
    async fn fall_back(&self, sandbox: &mut SandboxRecord, node: &NodeId) -> Result<()> {
        let (mut next, mut fallback, mut has_lost_one) = (sandbox.current_snapshot.take(), None, false);
        while let Some(id) = next {
            let snapshot = self.store.snapshot_record(&sandbox.project, &id).await?;
            let layer = self.store.get::<LayerRecord>(id.as_ref()).await?;
            let is_lost = layer.is_some_and(|layer| {
                layer.stored.is_none() && !layer.pinned && layer.node.as_ref() == Some(node)
            });
            has_lost_one |= is_lost;
            if !has_lost_one || (!is_lost && snapshot.is_usable(clock::for_expiry())) {
                fallback = Some((id.clone(), snapshot.created_at));
                (sandbox.machine, sandbox.current_snapshot) = (snapshot.machine, Some(id));
                break;
            }
            let is_own = is_lost && snapshot.sandbox == sandbox.id;
            let earlier = self.last_safe_snapshot(&sandbox.id, &snapshot.session).await?.filter(|_| is_own);
            next = earlier.or(snapshot.parent);
        }
        sandbox.updated_at = clock::now();
        self.store.note(&sandbox.current_session, Act::NodeLoss { fallback }).await;
        Ok(())
    }

    async fn last_safe_snapshot(
        &self,
        sandbox: &SandboxId,
        session: &SessionId,
    ) -> Result<Option<SnapshotId>> {
        for own in self.store.snapshots_of(sandbox).await? {
            if own.session == *session
                && own.is_usable(clock::for_expiry())
                && !self.replication.is_at_risk(&own.id).await?
            {
                return Ok(Some(own.id));
            }
        }
        Ok(None)
    }
}

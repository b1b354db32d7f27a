//! Settling what a node took along when it lost its lease. It can commit nothing by now, and each step
//! here can be repeated.

use std::collections::HashSet;
use std::sync::Arc;

use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_store::{
    Act, Attachment, Batch, Durability, LayerRecord, SandboxRecord, SessionRecord, SnapshotRecord, Stop,
    Stopped,
};
use forkyard_wire::{NetworkTransfer, NodeId, SandboxId, SessionId, SnapshotId, StopReason};

use super::Owned;
use crate::error::Result;
use crate::events::Tell;
use crate::{Control, clock};

impl Control {
    pub(crate) async fn settle_losses(self: &Arc<Self>) -> Result<()> {
        for node in self.store.lost_nodes().await? {
            for session in self.store.unfinished_sessions(Some(&node)).await? {
                self.lose_session(&session, &node).await?;
            }
            // Newest first, so that a sandbox that falls back passes over them all at once.
            for layer in self.store.unstored_layers(&node).await?.into_iter().rev() {
                if let Ok(id) = layer.id.parse() {
                    self.lose_snapshot(&id, &node).await?;
                }
                self.remove_layer(&layer).await?;
            }
            self.store.commit(Batch::new().abandon_boots(Some(&node)), Durability::Process).await?;
            self.remove_builders(Some(&node)).await?;
        }
        Ok(())
    }

    /// On a node that has returned: the disks, drives and snapshots that it had not stored when it was given up.
    pub(super) async fn volumes_lost_with_lease(&self) -> Result<HashSet<VolumeId>> {
        let mut volumes = HashSet::new();
        let Some(cluster) = &self.cluster else { return Ok(volumes) };
        for disk in self.keeper.volumes(VolumeKind::Disk, Filter::All).await? {
            let Ok(id) = disk.as_str().parse() else { continue };
            let Some(session) = self.store.get::<SessionRecord>(&id).await? else { continue };
            // A node that has lost its lease returns under another id, and its sessions may not be settled yet.
            let is_lost = session.node.as_ref() != self.node()
                && session.stopped.as_ref().is_none_or(|stopped| stopped.snapshot.is_none());
            let sandbox = self.store.get::<SandboxRecord>(&session.sandbox).await?;
            if is_lost {
                volumes.extend(sandbox.filter(|sandbox| sandbox.settings.persistent).map(|_| disk));
                volumes.extend(
                    session.drives.into_iter().filter(Attachment::is_writable).map(|it| it.mount.drive),
                );
            }
        }
        for volume in self.keeper.volumes(VolumeKind::Snapshot, Filter::Sealed).await? {
            let Ok(id) = volume.as_str().parse() else { continue };
            // The layer is read first, since it is removed last.
            let layer = self.store.get::<LayerRecord>(volume.as_str()).await?;
            let snapshot = self.store.get::<SnapshotRecord>(&id).await?;
            if layer.is_some_and(|it| it.is_stranded(&cluster.node)) || snapshot.is_some_and(|it| it.lost) {
                volumes.insert(volume);
            }
        }
        Ok(volumes)
    }

    async fn lose_session(self: &Arc<Self>, session: &SessionRecord, node: &NodeId) -> Result<()> {
        let owned = self.own(session).await?;
        let Some(mut owned) = owned.filter(|owned| owned.session.stopped.is_none()) else { return Ok(()) };
        let Owned { sandbox, session, .. } = &mut owned;
        if sandbox.settings.persistent
            && !session.superseded
            && let Some(checkpoint) = self.last_safe_snapshot(&sandbox.id, &session.id).await?
        {
            sandbox.current_snapshot = Some(checkpoint);
        }
        self.fall_back(sandbox, node).await?;
        let now = clock::now();
        session.stop = Some(Stop { reason: StopReason::Exited, requested_at: now, keep: None });
        sandbox.expires_at = None;
        let stopped = Stopped { at: now, cpu_ms: 0, transfer: NetworkTransfer::default(), snapshot: None };
        self.record_stop(&mut owned, stopped, None).await
    }

    /// It is marked as deleted last, since clients delete a sandbox whose snapshot is.
    async fn lose_snapshot(&self, id: &SnapshotId, node: &NodeId) -> Result<()> {
        let Some(snapshot) = self.store.get::<SnapshotRecord>(id).await?.filter(|it| !it.deleted) else {
            return Ok(());
        };
        for sandbox in self.store.sandboxes_resuming_from(&snapshot).await? {
            let _lock = self.lock_name(&sandbox.project, &sandbox.name).await;
            if let Some(mut sandbox) = self.store.get::<SandboxRecord>(&sandbox.id).await?
                && sandbox.current_snapshot.as_ref() == Some(id)
            {
                self.fall_back(&mut sandbox, node).await?;
                self.store.put(&sandbox).await?;
            }
        }
        let (mut snapshot, _lock) = self.own_snapshot(&snapshot.project, id).await?;
        (snapshot.deleted, snapshot.lost, snapshot.updated_at) = (true, true, clock::now());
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
            let snapshot = self.snapshot_record(&sandbox.project, &id).await?;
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
        self.note(&sandbox.current_session, Act::NodeLoss { fallback }).await;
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
                && !self.is_at_risk(&own.id).await?
            {
                return Ok(Some(own.id));
            }
        }
        Ok(None)
    }
}

//! Holds: keeping a sandbox or a snapshot as evidence. What is held can only be read and forked.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Keep, Pin, Project};
use forkyard_wire::{Code, CreationMethod, EventType, SandboxReply, Snapshot, SnapshotId, StopReason};

use super::Owned;
use crate::error::{Result, refuse};
use crate::events::Tell;
use crate::settings::{DEFAULT_SNAPSHOT_LIFETIME, snapshot_lifetime};
use crate::snapshots::gone;
use crate::{Control, clock};

impl Control {
    /// Holds or releases a sandbox with all its snapshots. A running one is stopped, and its disk is
    /// kept even if it is not persistent.
    pub async fn hold_sandbox(
        self: &Arc<Self>,
        project: Project,
        name: String,
        held: bool,
    ) -> Result<SandboxReply> {
        self.to_the_end(move |control| async move {
            let mut owned = control.own_named(&project.id, &name).await?;
            if owned.sandbox.held == held {
                return Ok(control.config.reply(owned.sandbox, owned.session));
            }
            if held {
                let lifetime =
                    snapshot_lifetime(&owned.sandbox.settings).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
                let keep = Keep { method: CreationMethod::Manual, lifetime };
                control.end_session(&mut owned, StopReason::Snapshot, Some(keep)).await?;
                if let Some(current) = &owned.sandbox.current_snapshot {
                    control.await_safe(current).await?;
                }
            }
            let sandbox = &mut owned.sandbox;
            let own = control.store.snapshots_of(&sandbox.id).await?.into_iter().map(|snapshot| snapshot.id);
            let (mut snapshots, _locks) =
                control.own_snapshots(&project.id, own.chain(sandbox.current_snapshot.clone())).await?;
            let now = clock::now();
            snapshots.retain(|snapshot| snapshot.is_usable(clock::for_expiry()));
            snapshots
                .iter_mut()
                .for_each(|snapshot| snapshot.set_pin(Pin::Sandbox(sandbox.id.clone()), held, now));
            (sandbox.held, sandbox.updated_at) = (held, now);
            let kind = if held { EventType::SandboxHeld } else { EventType::SandboxReleased };
            let batch = Batch::new().put(sandbox).sandbox_changed(kind, sandbox);
            control.store.commit(snapshots.iter().fold(batch, Batch::put), Durability::Disk).await?;
            Ok(control.config.reply(owned.sandbox, owned.session))
        })
        .await
    }

    /// Holds or releases a snapshot. One that its sandbox's hold covers stays held until that is released.
    pub async fn hold_snapshot(
        self: &Arc<Self>,
        project: Project,
        id: SnapshotId,
        held: bool,
    ) -> Result<Snapshot> {
        self.to_the_end(move |control| async move {
            control.await_safe(&control.snapshot_record(&project.id, &id).await?.id).await?;
            let (mut snapshot, _lock) = control.own_snapshot(&project.id, &id).await?;
            if !snapshot.is_usable(clock::for_expiry()) {
                return Err(gone(&id));
            }
            snapshot.set_pin(Pin::Hold, held, clock::now());
            control.store.commit(Batch::new().put(&snapshot), Durability::Disk).await?;
            control.show_snapshot(snapshot).await
        })
        .await
    }
}

impl Owned {
    pub(super) fn require_unheld(&self) -> Result<()> {
        if self.sandbox.held {
            let name = &self.sandbox.name;
            return refuse(
                Code::Held,
                format_args!("The sandbox '{name}' is held. Fork it, or release it first."),
            );
        }
        Ok(())
    }
}

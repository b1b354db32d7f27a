//! Holding a sandbox as evidence. What is held can only be read and forked.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, WithEvents, clock};
use forkyard_model::{CreationMethod, EventType, KeepDisk, StopReason};
use forkyard_storage::{DEFAULT_SNAPSHOT_LIFETIME, Replication, Snapshots, snapshot_lifetime};
use forkyard_store::{Batch, Durability, Pin, ProjectRecord, Store};

use super::end::SessionEnder;
use super::teardown::Notice;
use crate::locks::{SandboxInfo, SandboxLocks};

#[derive(Debug, new)]
pub struct Holds {
    store: Store,
    operations: Operations,
    replication: Arc<dyn Replication>,
    snapshots: Arc<Snapshots>,
    sandbox_locks: Arc<SandboxLocks>,
    ender: Arc<SessionEnder>,
}

impl Holds {
    /// Holds or releases a sandbox with all its snapshots. A running one is stopped, and its disk is
    /// kept even if it is not persistent.
    pub async fn hold(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        held: bool,
    ) -> Result<SandboxInfo> {
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.sandbox_locks.lock_by_name(&project.id, &name).await?;
                if locked.sandbox.held == held {
                    return Ok(locked.unlock());
                }
                if held {
                    let lifetime =
                        snapshot_lifetime(&locked.sandbox.settings).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME);
                    let keep = KeepDisk { method: CreationMethod::Manual, lifetime };
                    this.ender
                        .end_session(&mut locked, StopReason::Snapshot, Some(keep), Notice::None)
                        .await?;
                    if let Some(current) = &locked.sandbox.current_snapshot {
                        this.replication.await_safe(current).await?;
                    }
                }
                let sandbox = &mut locked.sandbox;
                let own = this.store.snapshots_of(&sandbox.id).await?.into_iter().map(|snapshot| snapshot.id);
                let (mut snapshots, _locks) =
                    this.snapshots.lock_all(&project.id, own.chain(sandbox.current_snapshot.clone())).await?;
                let now = clock::now();
                snapshots.retain(|snapshot| snapshot.is_usable(clock::for_expiry()));
                snapshots
                    .iter_mut()
                    .for_each(|snapshot| snapshot.set_pin(Pin::Sandbox(sandbox.id.clone()), held, now));
                (sandbox.held, sandbox.updated_at) = (held, now);
                let kind = if held { EventType::SandboxHeld } else { EventType::SandboxReleased };
                let batch = Batch::new().put(sandbox).sandbox_changed(kind, sandbox);
                this.store.commit(snapshots.iter().fold(batch, Batch::put), Durability::Disk).await?;
                Ok(locked.unlock())
            })
            .await
    }
}

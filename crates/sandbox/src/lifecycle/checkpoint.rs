//! Checkpoints: snapshots of a sandbox that runs on.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, refuse};
use forkyard_model::{Code, SnapshotOrigin, check_expiration};
use forkyard_storage::{SnapshotInfo, SnapshotPlan, SnapshotQueries, Snapshotter};
use forkyard_store::{ProjectRecord, SnapshotRecord};

use super::end::SessionEnder;
use crate::locks::LockedSandbox;
use crate::memory::save::MemorySaver;

#[derive(Debug, new)]
pub struct Checkpointer {
    operations: Operations,
    snapshot_queries: Arc<SnapshotQueries>,
    snapshotter: Arc<Snapshotter>,
    saver: Arc<MemorySaver>,
    ender: Arc<SessionEnder>,
}

impl Checkpointer {
    /// Snapshots a running sandbox without stopping it. The snapshot does not become current.
    pub async fn checkpoint(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        lifetime: Option<u64>,
        with_memory: bool,
    ) -> Result<SnapshotInfo> {
        check_expiration("expiration", lifetime)?;
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.ender.lock_settled(&project.id, &name).await?;
                if locked.session.stopped().is_some() {
                    return refuse(
                        Code::SandboxStopped,
                        format_args!("'{name}' is not running, so it has no live disk."),
                    );
                }
                let snapshot = this
                    .snapshot_live(&mut locked, SnapshotOrigin::Checkpoint, lifetime, with_memory)
                    .await?;
                drop(locked);
                this.snapshot_queries.report(&project.id, &snapshot.id).await
            })
            .await
    }

    pub(crate) async fn snapshot_live(
        &self,
        locked: &mut LockedSandbox,
        origin: SnapshotOrigin,
        lifetime: Option<u64>,
        with_memory: bool,
    ) -> Result<SnapshotRecord> {
        let plan = SnapshotPlan::live(&locked.sandbox, origin, lifetime);
        if with_memory {
            self.saver.checkpoint(locked, plan).await
        } else {
            self.snapshotter.snapshot_live(&locked.sandbox, &locked.session, plan).await
        }
    }
}

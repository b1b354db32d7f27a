//! Checkpoints: snapshots of a sandbox that runs on.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, refuse};
use forkyard_model::{Code, SnapshotOrigin, check_expiration};
use forkyard_storage::{SnapshotInfo, SnapshotQueries, Snapshotter};
use forkyard_store::ProjectRecord;

use super::end::SessionEnder;

#[derive(Debug, new)]
pub struct Checkpointer {
    operations: Operations,
    snapshot_queries: Arc<SnapshotQueries>,
    snapshotter: Arc<Snapshotter>,
    ender: Arc<SessionEnder>,
}

impl Checkpointer {
    /// Snapshots a running sandbox without stopping it. The snapshot does not become current.
    pub async fn checkpoint(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        lifetime: Option<u64>,
    ) -> Result<SnapshotInfo> {
        check_expiration("expiration", lifetime)?;
        self.operations
            .run(self, move |this| async move {
                let locked = this.ender.lock_settled(&project.id, &name).await?;
                if locked.session.stopped().is_some() {
                    return refuse(
                        Code::SandboxStopped,
                        format_args!("'{name}' is not running, so it has no live disk."),
                    );
                }
                let snapshot = this
                    .snapshotter
                    .snapshot_live(&locked.sandbox, &locked.session, SnapshotOrigin::Checkpoint, lifetime)
                    .await?;
                drop(locked);
                this.snapshot_queries.report(&project.id, &snapshot.id).await
            })
            .await
    }
}

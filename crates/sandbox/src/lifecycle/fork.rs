//! Forking a sandbox.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, log_failure, refuse};
use forkyard_model::{Code, ForkSpec, SandboxPatch, SnapshotOrigin};
use forkyard_storage::{ImagePuller, Snapshots};
use forkyard_store::{Lineage, ProjectRecord, Sealer};
use forkyard_tenancy::{Idempotency, Receipts, Repetition};

use super::checkpoint::Checkpointer;
use super::end::SessionEnder;
use super::make::{Origin, SandboxMaker};
use crate::locks::SandboxInfo;
use crate::memory::fit::SessionSize;
use crate::memory::restore::MemoryRestorer;
use crate::placement::Placement;
use crate::resolve::SpecResolver;

#[derive(Debug, new)]
pub struct Forker {
    sealer: Arc<Sealer>,
    operations: Operations,
    placement: Arc<dyn Placement>,
    snapshots: Arc<Snapshots>,
    checkpointer: Arc<Checkpointer>,
    restorer: Arc<MemoryRestorer>,
    puller: Arc<ImagePuller>,
    receipts: Arc<Receipts>,
    resolver: Arc<SpecResolver>,
    ender: Arc<SessionEnder>,
    maker: Arc<SandboxMaker>,
}

impl Forker {
    /// Makes sandboxes, all or none, from another's settings and its current snapshot or live disk.
    pub async fn fork(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        spec: ForkSpec,
        idempotency: Option<Idempotency>,
    ) -> Result<Vec<SandboxInfo>> {
        let receipt = match self.receipts.begin(&project.id, idempotency).await? {
            Repetition::First(receipt) => receipt,
            Repetition::Repeat(effect) => return self.maker.made_before(effect).await,
        };
        let ForkSpec { names, is_live, memory, image, patch } = spec;
        self.operations
            .run(self, |this| async move {
                let origin =
                    this.fork_origin(&project, &name, image.as_deref(), patch, is_live, memory).await?;
                let snapshot = origin.snapshot.clone();
                let forks = this.maker.make(&project, origin, names, &receipt).await;
                if forks.is_err() {
                    log_failure(this.snapshots.collect_transient(&project.id, snapshot).await);
                }
                forks
            })
            .await
    }

    /// The source's lock is given up before the forks' are taken, so two forks cannot wait for each other.
    async fn fork_origin(
        &self,
        project: &ProjectRecord,
        name: &str,
        image: Option<&str>,
        patch: SandboxPatch,
        is_live: bool,
        memory: Option<bool>,
    ) -> Result<Origin> {
        // Before the source is locked, since it may have to be pulled.
        let replacement = match image {
            Some(image) => Some(self.puller.machine_of_image(&project.id, image).await?),
            None => None,
        };
        let mut source = self.ender.lock_settled(&project.id, name).await?;
        let (settings, mounts) =
            self.resolver.settings(&project.id, &patch, source.sandbox.settings.clone()).await?;
        let mounts = mounts.unwrap_or_default();
        let env =
            patch.env.map_or_else(|| self.sealer.unseal(&source.sandbox.id, &source.sandbox.env), Ok)?;
        let lineage = Some(Lineage { parent: name.to_owned(), family: source.sandbox.family().clone() });
        if source.session.stopped().is_some() {
            self.placement.place(project, source.sandbox.current_snapshot.as_ref()).await?;
        }
        let (machine, snapshot) = match replacement {
            Some(machine) => (machine, None),
            None if is_live && source.session.stopped().is_none() => {
                let with_memory = memory == Some(true);
                if with_memory {
                    // The boot would refuse too, but only after the source had stood still for a save.
                    let size = SessionSize::of_running(&source.session)?;
                    self.restorer.require_fit(size, project, &settings, &mounts)?;
                }

                let snapshot = self
                    .checkpointer
                    .snapshot_live(&mut source, SnapshotOrigin::Fork, None, with_memory)
                    .await?;
                (snapshot.machine, Some(snapshot.id))
            }
            None if is_live && source.sandbox.current_snapshot.is_none() => {
                return refuse(
                    Code::NoSnapshot,
                    format_args!("'{name}' is not running, and its files are gone."),
                );
            }
            None => (source.sandbox.machine, source.sandbox.current_snapshot),
        };
        Ok(Origin { lineage, machine, snapshot, memory, fetch: None, settings, mounts, env })
    }
}

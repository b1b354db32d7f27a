//! Creating a sandbox.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result};
use forkyard_model::{SandboxSpec, check};
use forkyard_store::ProjectRecord;
use forkyard_tenancy::{Idempotency, Receipts, Repetition};

use super::make::{Origin, SandboxMaker};
use crate::locks::SandboxInfo;
use crate::placement::Placement;
use crate::resolve::{ResolvedBase, SpecResolver};
use crate::source::fetch::SourceFetch;

#[derive(Debug, new)]
pub struct Creator {
    operations: Operations,
    placement: Arc<dyn Placement>,
    receipts: Arc<Receipts>,
    resolver: Arc<SpecResolver>,
    maker: Arc<SandboxMaker>,
}

impl Creator {
    pub async fn create(
        self: &Arc<Self>,
        project: ProjectRecord,
        spec: SandboxSpec,
        idempotency: Option<Idempotency>,
    ) -> Result<SandboxInfo> {
        let receipt = match self.receipts.begin(&project.id, idempotency).await? {
            Repetition::First(receipt) => receipt,
            Repetition::Repeat(effect) => return Ok(self.maker.made_before(effect).await?.remove(0)),
        };
        let ResolvedBase { machine, snapshot, settings, mut env } =
            self.resolver.base(&project, &spec).await?;
        let SandboxSpec { name, checkout, memory, patch, .. } = spec;
        let (settings, mounts) = self.resolver.settings(&project.id, &patch, settings).await?;
        self.placement.place(&project, snapshot.as_ref()).await?;
        let fetch = checkout.map(SourceFetch::of).transpose()?;
        let mounts = mounts.unwrap_or_default();
        env.extend(patch.env.unwrap_or_default());
        check::environment(&env)?;
        let origin = Origin { lineage: None, machine, snapshot, memory, fetch, settings, mounts, env };
        self.operations
            .run(self, |this| async move {
                Ok(this.maker.make(&project, origin, vec![name], &receipt).await?.remove(0))
            })
            .await
    }
}

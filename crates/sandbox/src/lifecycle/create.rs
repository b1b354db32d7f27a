//! Creating a sandbox.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result};
use forkyard_model::SandboxSpec;
use forkyard_store::ProjectRecord;
use forkyard_tenancy::{Idempotency, Receipts, Repetition};

use super::make::{Origin, SandboxMaker};
use crate::locks::SandboxInfo;
use crate::placement::Placement;
use crate::resolve::SpecResolver;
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
        let SandboxSpec { name, base, checkout, patch } = spec;
        let (machine, snapshot) = self.resolver.base(&project, &base).await?;
        let (settings, mounts) =
            self.resolver.settings(&project.id, &patch, self.resolver.defaults(&project)).await?;
        self.placement.place(&project, snapshot.as_ref()).await?;
        let fetch = checkout.map(SourceFetch::of).transpose()?;
        let (mounts, env) = (mounts.unwrap_or_default(), patch.env.unwrap_or_default());
        let origin = Origin { lineage: None, machine, snapshot, fetch, settings, mounts, env };
        self.operations
            .run(self, |this| async move {
                Ok(this.maker.make(&project, origin, vec![name], &receipt).await?.remove(0))
            })
            .await
    }
}

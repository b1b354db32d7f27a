//! All the services, put together.

use std::sync::Arc;

use forkyard_common::{Result, log_failure};
use forkyard_protocol::Slot;
use forkyard_server::{Presenter, Services};
use forkyard_storage::Unknown;

use super::config::ServiceConfig;
use super::foundation::{Backends, Foundation};
use super::inspect::InspectServices;
use super::sandbox::SandboxServices;
use super::storage::StorageServices;
use super::tenancy::TenancyServices;

#[derive(Debug)]
pub struct AllServices {
    pub tenancy: TenancyServices,
    pub storage: StorageServices,
    pub sandbox: SandboxServices,
    pub inspect: InspectServices,
}

impl AllServices {
    pub fn new(config: &ServiceConfig, base: &Foundation, backends: &Backends) -> Result<Self> {
        let tenancy = TenancyServices::new(config, base, backends)?;
        let storage = StorageServices::new(config, base, backends, &tenancy);
        let sandbox = SandboxServices::new(config, base, backends, &tenancy, &storage);
        let inspect = InspectServices::new(config, base, backends, &storage, &sandbox);
        Ok(Self { tenancy, storage, sandbox, inspect })
    }

    /// Finishes or undoes whatever the last server left. `after_sweep` runs once the pools agree with the records,
    /// and before any session is taken up.
    pub async fn recover(
        &self,
        base: &Foundation,
        taken: Vec<Slot>,
        unknown: Unknown,
        after_sweep: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let sessions = self.sandbox.recovery.recover(taken, unknown).await?;
        after_sweep.await?;
        tokio::spawn(base.guests.clone().keep_saving_transfers());
        self.sandbox.adopter.adopt_all(sessions).await?;
        log_failure(self.inspect.template_builder.remove_builders(base.host.node()).await);
        Ok(())
    }

    /// Those that the routes call.
    pub fn for_routes(&self, config: &ServiceConfig, base: &Foundation, backends: &Backends) -> Services {
        Services {
            budget: base.budget.clone(),
            metrics: base.metrics.clone(),
            placement: backends.placement.clone(),
            membership: backends.membership.clone(),
            pools: self.storage.pools.clone(),
            snapshot_queries: self.storage.snapshot_queries.clone(),
            snapshots: self.storage.snapshots.clone(),
            drives: self.storage.drives.clone(),
            logins: self.storage.logins.clone(),
            puller: self.storage.puller.clone(),
            image_catalog: self.sandbox.image_catalog.clone(),
            set_aside: self.storage.set_aside.clone(),
            authenticator: self.tenancy.authenticator.clone(),
            keys: self.tenancy.keys.clone(),
            teams: self.tenancy.teams.clone(),
            projects: self.tenancy.projects.clone(),
            events: self.tenancy.events.clone(),
            audit_log: self.tenancy.audit_log.clone(),
            auditor: self.tenancy.auditor.clone(),
            issuer: self.tenancy.issuer.clone(),
            rules: self.tenancy.rules.clone(),
            webhooks: self.tenancy.webhooks.clone(),
            sandbox_queries: self.sandbox.sandbox_queries.clone(),
            activity: self.sandbox.activity.clone(),
            connections: self.sandbox.connections.clone(),
            files: self.sandbox.files.clone(),
            ports: self.sandbox.ports.clone(),
            previews: self.sandbox.previews.clone(),
            terminals: self.sandbox.terminals.clone(),
            commands: self.sandbox.commands.clone(),
            stopper: self.sandbox.stopper.clone(),
            creator: self.sandbox.creator.clone(),
            forker: self.sandbox.forker.clone(),
            checkpointer: self.sandbox.checkpointer.clone(),
            deleter: self.sandbox.deleter.clone(),
            holds: self.sandbox.holds.clone(),
            resumer: self.sandbox.resumer.clone(),
            updater: self.sandbox.updater.clone(),
            pauser: self.sandbox.pauser.clone(),
            service_catalog: self.sandbox.service_catalog.clone(),
            browser: self.inspect.browser.clone(),
            exporter: self.inspect.exporter.clone(),
            explainer: self.inspect.explainer.clone(),
            bundler: self.inspect.bundler.clone(),
            templates: self.inspect.templates.clone(),
            template_builder: self.inspect.template_builder.clone(),
            metrics_exporter: self.inspect.metrics_exporter.clone(),
            presenter: Arc::new(Presenter::new(
                self.sandbox.sandbox_queries.clone(),
                config.limits,
                config.previews.clone(),
            )),
        }
    }
}

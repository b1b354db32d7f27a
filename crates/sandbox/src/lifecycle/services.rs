//! Listing a sandbox's services, and changing one of them.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, refuse};
use forkyard_model::check::quoted;
use forkyard_model::{Code, Service, ServiceSpec, SortOrder, check_services};
use forkyard_runtime::ThisHost;
use forkyard_store::{PageRequest, ProjectRecord, SandboxRecord, Sealer, ServiceRecord, Store};

use super::update::Updater;
use crate::locks::{SandboxInfo, SandboxLocks};
use crate::queries::SandboxQueries;
use crate::sealed::seal_service;
use crate::services::runner::ServiceRunner;

/// How many of a stopped session's newest commands are searched for each service's last run.
const COMMANDS_SEARCHED: u32 = 500;

#[derive(Debug, new)]
pub struct ServiceCatalog {
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    host: Arc<ThisHost>,
    sandbox_locks: Arc<SandboxLocks>,
    sandbox_queries: Arc<SandboxQueries>,
    runner: Arc<ServiceRunner>,
    updater: Arc<Updater>,
}

impl ServiceCatalog {
    /// Neither wakes nor resumes the sandbox.
    pub async fn list(&self, project: &ProjectRecord, name: &str) -> Result<Vec<Service>> {
        let SandboxInfo { sandbox, session } = self.sandbox_queries.get_sandbox(project, name).await?;
        self.host.require_here(&session)?;
        let mut services = self.describe(&sandbox)?;
        if session.stopped().is_some() {
            let newest = PageRequest { size: COMMANDS_SEARCHED, order: SortOrder::Desc, cursor: None };
            let commands = self.store.commands(&session.id, newest).await?.records;
            for service in &mut services {
                let last = commands
                    .iter()
                    .find(|command| command.service.as_ref().is_some_and(|it| it.name == service.name));
                service.command_id = last.map(|command| command.id.clone());
            }
        }
        Ok(services)
    }

    /// Adds a service, or replaces the one with its name. Gives them all.
    pub async fn set(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        spec: ServiceSpec,
    ) -> Result<Vec<Service>> {
        spec.check()?;
        self.change(project, name, |specs| {
            match specs.iter_mut().find(|other| other.name == spec.name) {
                Some(other) => *other = spec,
                None => specs.push(spec),
            }
            Ok(check_services(specs)?)
        })
        .await
    }

    pub async fn remove(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        service: String,
    ) -> Result<Vec<Service>> {
        self.change(project, name, move |specs| match specs.iter().position(|spec| spec.name == service) {
            Some(place) => {
                specs.remove(place);
                Ok(())
            }
            None => {
                refuse(Code::NotFound, format_args!("The sandbox has no service named {}.", quoted(&service)))
            }
        })
        .await
    }

    /// Replaces a running sandbox's services, and waits until all are ready. It must not be dropped midway.
    pub async fn start_all(
        &self,
        project: &ProjectRecord,
        name: &str,
        services: Vec<ServiceRecord>,
    ) -> Result<()> {
        let mut locked = self.sandbox_locks.lock_by_name(&project.id, name).await?;
        locked.sandbox.settings.services = services;
        self.updater.save_with_services(&mut locked).await?;
        let session = locked.unlock().session.id;
        self.runner.await_all(&session).await
    }

    async fn change(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        edit: impl FnOnce(&mut Vec<ServiceSpec>) -> Result<()> + Send + 'static,
    ) -> Result<Vec<Service>> {
        self.operations
            .run(self, |this| async move {
                let mut locked = this.sandbox_locks.lock_by_name(&project.id, &name).await?;
                locked.require_unheld()?;
                let mut specs = this.specs_of(&locked.sandbox)?;
                edit(&mut specs)?;
                locked.sandbox.settings.services =
                    specs.iter().map(|spec| seal_service(&this.sealer, &project.id, spec)).collect();
                this.updater.save_with_services(&mut locked).await?;
                this.describe(&locked.sandbox)
            })
            .await
    }

    fn describe(&self, sandbox: &SandboxRecord) -> Result<Vec<Service>> {
        let describe = |spec: ServiceSpec| {
            let progress = self.runner.progress(&sandbox.current_session, &spec.name).unwrap_or_default();
            Service {
                name: spec.name,
                command: spec.command,
                args: spec.args.unwrap_or_default(),
                cwd: spec.cwd,
                port: spec.port,
                state: progress.state,
                session_id: sandbox.current_session.clone(),
                command_id: progress.command,
                restarts: progress.restarts,
            }
        };
        Ok(self.specs_of(sandbox)?.into_iter().map(describe).collect())
    }

    fn specs_of(&self, sandbox: &SandboxRecord) -> Result<Vec<ServiceSpec>> {
        sandbox
            .settings
            .services
            .iter()
            .map(|service| Ok(self.sealer.unseal(&sandbox.project, &service.spec)?))
            .collect()
    }
}

//! Building a template: an ordinary sandbox runs the steps, and its snapshot gets the name.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use derive_new::new;
use flate2::Compression;
use flate2::write::GzEncoder;
use forkyard_common::{ClusterLocks, Error, Operations, Records, Result, log_failure, refuse};
use forkyard_model::{
    ApiError, BuildStep, Code, CommandSpec, FileSpec, NodeId, SandboxSpec, SnapshotId, Template,
    TemplateSpec, check_name, resolve_path,
};
use forkyard_protocol::defuse;
use forkyard_runtime::CommandOutput;
use forkyard_sandbox::{
    Commands, Creator, Deleter, GuestFiles, SandboxInfo, SandboxLimits, ServiceCatalog, SpecResolver,
    Stopper, require_saveable,
};
use forkyard_storage::Replication;
use forkyard_store::{Presets, ProjectRecord, Sealer, ServiceRecord, SessionRecord, Store};
use futures_util::{StreamExt, stream};

use super::names::Templates;

/// Part of a build's hash. Raise it when the same recipe comes to give another template.
const BUILD_VERSION: u32 = 2;
/// For all the steps together, unless the request says otherwise.
const DEFAULT_TIMEOUT: u64 = 45 * 60 * 1000;
/// No caller can choose a name that has a dot.
const BUILDER_PREFIX: &str = "template.";
/// How much of the end of a failed step's output its caller is shown.
const MAX_COMPLAINT_BYTES: usize = 4096;

#[derive(Debug, new)]
pub struct TemplateBuilder {
    /// By a recipe's hash. It carries a failed build's refusal to those who waited for it.
    #[new(value = r#"ClusterLocks::new("build", &store)"#)]
    builds: ClusterLocks<String, Option<ApiError>>,
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    replication: Arc<dyn Replication>,
    resolver: Arc<SpecResolver>,
    files: Arc<GuestFiles>,
    commands: Arc<Commands>,
    stopper: Arc<Stopper>,
    creator: Arc<Creator>,
    deleter: Arc<Deleter>,
    services: Arc<ServiceCatalog>,
    templates: Arc<Templates>,
    limits: SandboxLimits,
}

impl TemplateBuilder {
    /// Names a snapshot, or builds one, and says whether this call ran the steps. `recipe` is the request in a
    /// form in which equal ones are equal text.
    pub async fn put(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        spec: TemplateSpec,
        recipe: String,
    ) -> Result<(Template, bool)> {
        check_name("name", &name)?;
        self.operations
            .run(self, |this| async move {
                match spec {
                    TemplateSpec::Snapshot(snapshot) => {
                        Ok((this.templates.name_snapshot(&project, &name, snapshot, None).await?, false))
                    }
                    TemplateSpec::Build { sandbox, steps, keeps_memory } => {
                        this.build_once(&project, &name, *sandbox, steps, keeps_memory, &recipe).await
                    }
                }
            })
            .await
    }

    /// Callers with the same recipe queue on its hash. The first builds, and the rest find its
    /// snapshot on record, or its refusal in the lock.
    async fn build_once(
        &self,
        project: &ProjectRecord,
        name: &str,
        mut sandbox: SandboxSpec,
        steps: Vec<BuildStep>,
        keeps_memory: bool,
        recipe: &str,
    ) -> Result<(Template, bool)> {
        let base = self.resolver.base(project, &sandbox).await?;
        let (settings, mounts) = self.resolver.settings(&project.id, &sandbox.patch, base.settings).await?;
        if keeps_memory {
            require_saveable(
                settings.engine.max(project.minimum_engine),
                mounts.is_some_and(|all| !all.is_empty()),
            )?;
        }
        let hash = self
            .sealer
            .fingerprint(&format!("{BUILD_VERSION} {} {} {recipe}", project.id, base.machine.image));
        let mut turn = self.builds.exclusive(hash.clone()).await;
        if let Some(failure) = &*turn.guard {
            return Err(failure.clone().into());
        }
        if let Some(built) = self.store.template_with_hash(&project.id, &hash).await? {
            let template = self.templates.name_snapshot(project, name, built.snapshot, Some(hash)).await?;
            return Ok((template, false));
        }

        let builder = format!("{BUILDER_PREFIX}{}", &hash[..24]);
        (sandbox.name, sandbox.patch.persistent) = (Some(builder.clone()), Some(false));
        sandbox.patch.timeout.get_or_insert(DEFAULT_TIMEOUT.min(self.limits.max_timeout_ms));
        // Services would get in the way of the steps that install them.
        (sandbox.patch.services, sandbox.patch.idle_pause) = (Some(Vec::new()), Some(0));
        let built = async {
            let snapshot = self.build(project, sandbox, steps, settings.services, keeps_memory).await?;
            // Giving up sooner would throw the build away, and a retry would be no faster.
            self.replication.await_upload(&snapshot).await;
            self.templates.name_snapshot(project, name, snapshot, Some(hash)).await
        };
        let built = built.await;
        match self.deleter.delete(project.clone(), builder, true).await {
            // It never started, or its owner has deleted it.
            Err(Error::Refused(ApiError { code: Code::NotFound, .. })) => {}
            deleted => drop(log_failure(deleted)),
        }
        if let Err(Error::Refused(refusal)) = &built {
            *turn.guard = Some(refusal.clone());
        }
        Ok((built?, true))
    }

    async fn build(
        &self,
        project: &ProjectRecord,
        sandbox: SandboxSpec,
        steps: Vec<BuildStep>,
        services: Vec<ServiceRecord>,
        keeps_memory: bool,
    ) -> Result<SnapshotId> {
        let SandboxInfo { sandbox, session } = self.creator.create(project.clone(), sandbox, None).await?;
        for (index, step) in steps.into_iter().enumerate() {
            let done = match step {
                BuildStep::Run(command) => self.run_step(project, &session, command).await,
                BuildStep::Write(files) => self.write_step(project, &session, files).await,
            };
            if let Err(Error::Refused(refusal)) = done {
                return refuse(Code::TemplateFailed, format_args!("`steps[{index}]` failed: {refusal}"));
            }
            done?;
        }
        if keeps_memory {
            match self.services.start_all(project, &sandbox.name, services.clone()).await {
                Err(Error::Refused(refusal)) => return refuse(Code::TemplateFailed, refusal),
                started => started?,
            }
        }
        let (_, snapshot) =
            self.stopper.stop_and_keep(project, &session.id, None, None, keeps_memory).await?;
        self.templates
            .set_presets(project, &snapshot, Presets { env: sandbox.env, services, is_from_recipe: true })
            .await?;
        Ok(snapshot)
    }

    async fn run_step(
        &self,
        project: &ProjectRecord,
        session: &SessionRecord,
        spec: CommandSpec,
    ) -> Result<()> {
        let handle = self.commands.run(project, &session.id, spec, None).await?;
        let command = handle.clone().finish().await?;
        let Some(code @ 1..) = command.exit_code() else { return Ok(()) };
        let (mut batches, mut tail) = (pin!(handle.output()), Vec::new());
        while let Some(Ok(batch)) = batches.next().await {
            tail.extend(
                batch
                    .into_iter()
                    .flat_map(|(CommandOutput::Stdout(bytes) | CommandOutput::Stderr(bytes))| bytes),
            );
            tail.drain(..tail.len().saturating_sub(MAX_COMPLAINT_BYTES));
        }
        let tail = defuse(&String::from_utf8_lossy(&tail));
        refuse(
            Code::TemplateFailed,
            format_args!("{} ended with exit code {code}. Its output ends:\n{tail}", command.record.program),
        )
    }

    async fn write_step(
        &self,
        project: &ProjectRecord,
        session: &SessionRecord,
        files: Vec<FileSpec>,
    ) -> Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
        for file in files {
            let path = resolve_path(&session.machine.cwd, "path", Some(&file.path))?;
            let mut header = tar::Header::new_gnu();
            header.set_size(file.content.len() as u64);
            header.set_mode(file.mode);
            let appended =
                archive.append_data(&mut header, path.trim_start_matches('/'), file.content.as_bytes());
            appended.map_err(|error| ApiError::invalid("path", error))?;
        }
        let bytes: io::Result<_> = archive.into_inner().and_then(GzEncoder::finish).map(Into::into);
        self.files.write(project, &session.id, Some("/"), stream::iter([bytes])).await
    }

    /// Deletes the sandboxes of the builds that a node's last server did not finish.
    pub async fn remove_builders(&self, node: Option<&NodeId>) -> Result<()> {
        for project in self.store.all::<ProjectRecord>().await? {
            for builder in self.store.sandboxes_with_prefix(&project.id, BUILDER_PREFIX).await? {
                if self.store.session_record(&project, &builder.current_session).await?.node.as_ref() == node
                {
                    self.deleter.delete(project.clone(), builder.name, true).await?;
                }
            }
        }
        Ok(())
    }
}

//! Building a template: an ordinary sandbox runs the steps, and its snapshot gets the name.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use forkyard_protocol::defuse;
use forkyard_store::Project;
use forkyard_wire::{
    ApiError, Code, CommandRequest, Files, NodeId, SandboxRequest, Session, Step, Template, TemplateReply,
    TemplateRequest, resolve_path,
};
use futures_util::{StreamExt, stream};

use crate::Control;
use crate::command::Output;
use crate::error::{Error, Result, log_failure, refuse};
use crate::once::Ticket;

/// For all the steps together, unless the request says otherwise.
const DEFAULT_TIMEOUT: u64 = 45 * 60 * 1000;
/// No caller can choose a name that has a dot.
const BUILDER_PREFIX: &str = "template.";
const DEFAULT_MODE: u32 = 0o644;
/// How much of the end of a failed step's output its caller is shown.
const MAX_COMPLAINT_BYTES: usize = 4096;

impl Control {
    /// Callers with the same recipe queue on its hash. The first builds, and the rest find its
    /// snapshot on record, or its refusal in the lock.
    pub(super) async fn build_once(
        self: &Arc<Self>,
        project: &Project,
        name: &str,
        request: TemplateRequest,
        recipe: &str,
    ) -> Result<TemplateReply> {
        let sandbox = request.sandbox.unwrap_or_default();
        let (machine, _) = self.base(project, &sandbox).await?;
        let hash = self.sealer.fingerprint(&format!("{} {} {recipe}", project.id, machine.image));
        let mut turn = self.build_locks.exclusive(hash.clone()).await;
        if let Some(failure) = &*turn.guard {
            return Err(failure.clone().into());
        }
        if let Some(built) = self.store.template_with_hash(&project.id, &hash).await? {
            let template = self.name_snapshot(project, name, built.snapshot, Some(hash)).await?;
            return Ok(TemplateReply { template, built: Some(false) });
        }

        let builder = format!("{BUILDER_PREFIX}{}", &hash[..24]);
        let sandbox = SandboxRequest {
            name: Some(builder.clone()),
            persistent: Some(false),
            timeout: sandbox.timeout.or(Some(DEFAULT_TIMEOUT.min(self.config.max_timeout_ms))),
            ..sandbox
        };
        let built = self.build(project, name, hash, sandbox, request.steps.unwrap_or_default()).await;
        match self.delete(project.clone(), builder, true).await {
            // It never started, or its owner has deleted it.
            Err(Error::Refused(ApiError { code: Code::NotFound, .. })) => {}
            deleted => drop(log_failure(deleted)),
        }
        if let Err(Error::Refused(refusal)) = &built {
            *turn.guard = Some(refusal.clone());
        }
        Ok(TemplateReply { template: built?, built: Some(true) })
    }

    async fn build(
        self: &Arc<Self>,
        project: &Project,
        name: &str,
        hash: String,
        sandbox: SandboxRequest,
        steps: Vec<Step>,
    ) -> Result<Template> {
        let session = self.create_checked(project.clone(), sandbox, Ticket::default()).await?.session;
        for (index, step) in steps.into_iter().enumerate() {
            let done = match step {
                Step::Command(command) => self.run_step(project, &session, command).await,
                Step::Files(files) => self.write_step(project, &session, files).await,
            };
            if let Err(Error::Refused(refusal)) = done {
                return refuse(Code::TemplateFailed, format_args!("`steps[{index}]` failed: {refusal}"));
            }
            done?;
        }
        let (_, snapshot) = self.stop_and_keep(project, &session.id, None, None).await?;
        // Giving up sooner would throw the build away, and a retry would be no faster.
        self.await_saver(&snapshot).await;
        self.name_snapshot(project, name, snapshot, Some(hash)).await
    }

    async fn run_step(
        self: &Arc<Self>,
        project: &Project,
        session: &Session,
        request: CommandRequest,
    ) -> Result<()> {
        let handle = self.run(project, &session.id, request, None).await?;
        let command = handle.clone().finish().await?;
        let Some(code @ 1..) = command.exit_code else { return Ok(()) };
        let (mut batches, mut tail) = (pin!(handle.output()), Vec::new());
        while let Some(Ok(batch)) = batches.next().await {
            tail.extend(batch.into_iter().flat_map(|(Output::Stdout(bytes) | Output::Stderr(bytes))| bytes));
            tail.drain(..tail.len().saturating_sub(MAX_COMPLAINT_BYTES));
        }
        let tail = defuse(&String::from_utf8_lossy(&tail));
        refuse(
            Code::TemplateFailed,
            format_args!("{} ended with exit code {code}. Its output ends:\n{tail}", command.name),
        )
    }

    async fn write_step(&self, project: &Project, session: &Session, step: Files) -> Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
        for file in step.files {
            let path = resolve_path(&session.cwd, "path", Some(&file.path))?;
            let mut header = tar::Header::new_gnu();
            header.set_size(file.content.len() as u64);
            header.set_mode(file.mode.unwrap_or(DEFAULT_MODE));
            let appended =
                archive.append_data(&mut header, path.trim_start_matches('/'), file.content.as_bytes());
            appended.map_err(|error| ApiError::invalid("path", error))?;
        }
        let bytes: io::Result<_> = archive.into_inner().and_then(GzEncoder::finish).map(Into::into);
        self.write_files(project, &session.id, Some("/"), stream::iter([bytes])).await
    }

    /// Deletes the sandboxes of the builds that a node's last server did not finish.
    pub(crate) async fn remove_builders(self: &Arc<Self>, node: Option<&NodeId>) -> Result<()> {
        for project in self.store.all::<Project>().await? {
            for builder in self.store.sandboxes_with_prefix(&project.id, BUILDER_PREFIX).await? {
                if self.session_record(&project, &builder.current_session).await?.node.as_ref() == node {
                    self.delete(project.clone(), builder.name, true).await?;
                }
            }
        }
        Ok(())
    }
}

//! Starting a command, for a caller or for a service.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Operations, Result, WithEvents, clock, log_failure};
use forkyard_model::{ApiError, Code, CommandId, CommandSpec, EndReason, resolve_path};
use forkyard_protocol::agent::Spawn;
use forkyard_protocol::log::Frame;
use forkyard_runtime::{AgentError, CommandHandle, Guest, Spool};
use forkyard_storage::{HostDisk, OutputDirectory, StorageShares};
use forkyard_store::{
    Batch, CommandRecord, Durability, Effect, Ending, ProjectRecord, Sealer, ServiceVersion, Store,
};
use forkyard_tenancy::PendingReceipt;

use super::evidence::evidence_at_start;
use super::follower::Followers;

/// As from a shell.
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_NOT_STARTED: u8 = 126;

#[derive(Debug, new)]
pub struct Spawner {
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    shares: Arc<StorageShares>,
    disk: Arc<HostDisk>,
    output: Arc<OutputDirectory>,
    followers: Arc<Followers>,
}

impl Spawner {
    /// The caller keeps the guest awake.
    pub async fn spawn(
        self: &Arc<Self>,
        project: &ProjectRecord,
        guest: Arc<Guest>,
        spec: CommandSpec,
        service: Option<ServiceVersion>,
        receipt: PendingReceipt,
    ) -> Result<CommandHandle> {
        let record = self.admit(project, &guest, &spec, service).await?;
        let spawn = Spawn {
            program: spec.program,
            args: spec.args,
            cwd: spec.cwd,
            env: spec.env,
            sudo: spec.sudo,
            stdin: spec.has_stdin,
            timeout_ms: spec.timeout,
            // What a service leaves behind would keep its port from the next run.
            ends_group: record.service.is_some(),
        };
        self.operations
            .run(self, |this| async move {
                let _pass = guest.enter().await?;
                let _room = guest.commands.admit(&spawn.args)?;
                // On record first, so that no command runs that a restarted server would not know of.
                let effect = Effect { sessions: Vec::new(), command: Some(record.id.clone()) };
                this.store
                    .commit(receipt.record(Batch::new().put(&record), effect), Durability::Process)
                    .await?;
                match guest.agent.spawn(&record.id, &spawn).await {
                    Ok(_) => Ok(this.followers.follow(&guest, record, spawn.args, 0)),
                    Err(AgentError::Silent(_)) if record.service.is_some() => {
                        Ok(this.followers.follow(&guest, record, spawn.args, 0))
                    }
                    Err(error @ AgentError::Silent(_)) => {
                        this.followers.follow(&guest, record, spawn.args, 0);
                        Err(ApiError::from(error).into())
                    }
                    Err(refusal) if record.service.is_some() => {
                        this.record_refusal(&guest, record, spawn.args, refusal.into()).await
                    }
                    Err(refusal) => {
                        let forget = receipt.withdraw(Batch::new().remove(&record));
                        log_failure(
                            this.store.commit(forget, Durability::Process).await.during("forget a command"),
                        );
                        Err(ApiError::from(refusal).into())
                    }
                }
            })
            .await
    }

    async fn admit(
        &self,
        project: &ProjectRecord,
        guest: &Guest,
        spec: &CommandSpec,
        service: Option<ServiceVersion>,
    ) -> Result<CommandRecord> {
        self.disk.admit().await?;
        let text_bytes = spec.program.len() + spec.args.iter().map(String::len).sum::<usize>();
        self.shares.admit_command(project, text_bytes as u64).await?;
        let id = CommandId::random();
        Ok(CommandRecord {
            args: self.sealer.seal(&id, &spec.args),
            id,
            session: guest.id.clone(),
            program: spec.program.clone(),
            waited: spec.is_awaited,
            cwd: resolve_path(&guest.cwd, "cwd", spec.cwd.as_deref())?,
            started_at: clock::now(),
            timeout: spec.timeout,
            stored_bytes: 0,
            truncated: false,
            ending: None,
            evidence: evidence_at_start(guest),
            service,
            continues: None,
        })
    }

    /// A service has no caller to tell why it did not start, so that becomes its output.
    async fn record_refusal(
        &self,
        guest: &Guest,
        mut record: CommandRecord,
        args: Vec<String>,
        refusal: ApiError,
    ) -> Result<CommandHandle> {
        let (path, mut frames) = (self.output.spool_path(&guest.id, &record.id), Vec::new());
        Frame::Stderr(format!("forkyard: {refusal}\n").as_bytes()).encode(&mut frames);
        let size = frames.len() as u64;
        if log_failure(Spool::new(Arc::clone(&path)).write(0, frames.into()).await.during("spool output"))
            .is_some()
        {
            self.shares.add_output(&guest.project, &guest.id, size);
            record.stored_bytes = size;
        }
        let exit_code =
            if refusal.code == Code::ExecutableNotFound { EXIT_NOT_FOUND } else { EXIT_NOT_STARTED };
        record.ending = Some(Ending { reason: EndReason::Exit, exit_code, signal: None, duration_ms: 0 });
        let ended = Batch::new().put(&record).command_ended(&guest.project, &guest.sandbox_name, &record);
        self.store.commit(ended, Durability::Process).await?;
        CommandHandle::ended(record, args, path).await
    }
}

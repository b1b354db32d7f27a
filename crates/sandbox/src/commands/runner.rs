//! Starting, finding, signalling and feeding commands.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Error, Operations, Records, Result, clock, lock, log_failure, refuse};
use forkyard_model::{
    ApiError, Code, CommandId, CommandSpec, SessionId, SortOrder, StdinChunk, resolve_path,
};
use forkyard_protocol::agent::{Spawn, Stdin};
use forkyard_runtime::{AgentError, CommandHandle, CommandInfo, Guests};
use forkyard_storage::{HostDisk, OutputAccess, OutputDirectory, StorageShares};
use forkyard_store::{
    Act, Batch, CommandRecord, Durability, Effect, PageRequest, ProjectRecord, Sealer, Store,
};
use forkyard_tenancy::{Actor, Idempotency, Receipts, Repetition};

use super::evidence::evidence_at_start;
use super::follower::Followers;

const STDIN_TIMEOUT_MS: u64 = 30_000;
/// Vercel's list of commands has no pages, so it is cut at this many, or at this much of their arguments.
const MAX_LISTED: usize = 1000;
const MAX_LISTED_BYTES: usize = 16 << 20;
const LIST_STEP: u32 = 20;

#[derive(Debug, new)]
pub struct Commands {
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    shares: Arc<StorageShares>,
    guests: Arc<Guests>,
    disk: Arc<HostDisk>,
    output: Arc<OutputDirectory>,
    output_access: Arc<OutputAccess>,
    receipts: Arc<Receipts>,
    followers: Arc<Followers>,
}

impl Commands {
    pub async fn run(
        self: &Arc<Self>,
        project: &ProjectRecord,
        session: &SessionId,
        spec: CommandSpec,
        idempotency: Option<Idempotency>,
    ) -> Result<CommandHandle> {
        let receipt = match self.receipts.begin(&project.id, idempotency).await? {
            Repetition::First(receipt) => receipt,
            // Never a 410, after which the client would run the command again in a new session.
            Repetition::Repeat(effect) => {
                let id = effect.command.ok_or("it names no command").during("use a receipt")?;
                return self.logged(project, session, &id).await;
            }
        };
        let guest = self.guests.acquire(project, session).await?;
        self.disk.admit().await?;
        let (id, args) = (CommandId::random(), spec.args);
        let text_bytes = spec.program.len() + args.iter().map(String::len).sum::<usize>();
        self.shares.admit_command(project, text_bytes as u64).await?;
        let record = CommandRecord {
            args: self.sealer.seal(&id, &args),
            id,
            session: session.clone(),
            program: spec.program,
            waited: spec.is_awaited,
            cwd: resolve_path(&guest.cwd, "cwd", spec.cwd.as_deref())?,
            started_at: clock::now(),
            timeout: spec.timeout,
            stored_bytes: 0,
            truncated: false,
            ending: None,
            evidence: evidence_at_start(&guest),
        };
        let spawn = Spawn {
            program: record.program.clone(),
            args,
            cwd: spec.cwd,
            env: spec.env,
            sudo: spec.sudo,
            stdin: spec.has_stdin,
            timeout_ms: spec.timeout,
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
                    Err(error) => {
                        if matches!(error, AgentError::Silent(_)) {
                            this.followers.follow(&guest, record, spawn.args, 0);
                        } else {
                            let forget = receipt.withdraw(Batch::new().remove(&record));
                            log_failure(
                                this.store
                                    .commit(forget, Durability::Process)
                                    .await
                                    .during("forget a command"),
                            );
                        }
                        Err(ApiError::from(error).into())
                    }
                }
            })
            .await
    }

    /// A command to wait for or to read. It needs a running session, unless it was a waited one: a client
    /// that lost that stream would take the refusal as its cue to resume and run the command again.
    pub async fn get(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<CommandHandle> {
        match self.guests.acquire(project, session).await {
            Ok(_) => self.handle(session, id).await,
            Err(_) if self.stored_command(session, id).await.is_ok_and(|record| record.waited) => {
                self.logged(project, session, id).await
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// A command of any session, for as long as its output is kept.
    pub async fn logged(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<CommandHandle> {
        self.output_access.require(project, session, "output is").await?;
        self.handle(session, id).await
    }

    /// A command's record, also after its session has ended.
    pub async fn record(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<CommandInfo> {
        self.store.session_record(project, session).await?;
        self.show_command(self.stored_command(session, id).await?)
    }

    pub async fn list(&self, project: &ProjectRecord, session: &SessionId) -> Result<Vec<CommandInfo>> {
        self.store.session_record(project, session).await?;
        let (mut commands, mut bytes, mut cursor) = (Vec::new(), 0, None);
        loop {
            let page = PageRequest { size: LIST_STEP, order: SortOrder::Desc, cursor: cursor.as_deref() };
            let page = self.store.commands(session, page).await?;
            for record in page.records {
                let command = self.show_command(record)?;
                bytes += command.args.iter().map(String::len).sum::<usize>();
                commands.push(command);
            }
            cursor = page.next;
            if cursor.is_none() || commands.len() >= MAX_LISTED || bytes >= MAX_LISTED_BYTES {
                return Ok(commands);
            }
        }
    }

    /// Returns once the signal is sent, which may be before the process dies.
    pub async fn kill(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        id: &CommandId,
        signal: u8,
        by: &Actor,
    ) -> Result<CommandInfo> {
        let guest = self.guests.acquire(project, session).await?;
        let handle = self.handle(session, id).await.map_err(as_gone)?;
        let act = Act::Signal { command: id.clone(), signal, by: by.name.clone() };
        self.store.note(session, act).await;
        guest.agent.signal(id, signal).await.map_err(|error| guest.explain(error))?;
        Ok(handle.command())
    }

    /// Also gives how much of the whole input the process has accepted.
    pub async fn write_stdin(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        id: &CommandId,
        chunk: StdinChunk,
    ) -> Result<(CommandInfo, u64)> {
        let guest = self.guests.acquire(project, session).await?;
        let handle = self.handle(session, id).await.map_err(as_gone)?;
        let stdin = Stdin { offset: chunk.offset, close: chunk.close, timeout_ms: STDIN_TIMEOUT_MS };
        let progress =
            guest.agent.stdin(id, stdin, &chunk.data).await.map_err(|error| guest.explain(error))?;

        if progress.stalled {
            let stalled = Code::CommandStdinTimeout.because("The command is not reading its input.");
            return Err(ApiError { bytes_written: Some(progress.total), ..stalled }.into());
        }
        Ok((handle.command(), progress.total))
    }

    async fn handle(&self, session: &SessionId, id: &CommandId) -> Result<CommandHandle> {
        if let Some(handle) =
            self.guests.get(session).and_then(|guest| lock(&guest.commands.handles).get(id).cloned())
        {
            return Ok(handle);
        }
        match self.stored_command(session, id).await? {
            record if record.ending.is_some() => {
                let args = self.sealer.unseal(id, &record.args)?;
                CommandHandle::ended(record, args, self.output.spool_path(session, id)).await
            }
            _ => refuse(Code::NotFound, format_args!("The command {id} has not started yet.")),
        }
    }

    fn show_command(&self, record: CommandRecord) -> Result<CommandInfo> {
        let args = self.sealer.unseal(&record.id, &record.args)?;
        Ok(CommandInfo { record, args })
    }

    async fn stored_command(&self, session: &SessionId, id: &CommandId) -> Result<CommandRecord> {
        match self.store.get::<CommandRecord>(id).await? {
            Some(record) if record.session == *session => Ok(record),
            _ => refuse(Code::NotFound, format_args!("There is no command {id} in this session.")),
        }
    }
}

/// Kill and stdin have one code for a command that never was and one that has exited.
fn as_gone(error: Error) -> Error {
    match error {
        Error::Refused(refusal) => ApiError { code: Code::CommandNotFoundOrExited, ..refusal }.into(),
        fault => fault,
    }
}

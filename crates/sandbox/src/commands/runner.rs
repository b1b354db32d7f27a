//! Starting, finding, signalling and feeding commands.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Error, Records, Result, lock, refuse};
use forkyard_model::{ApiError, Code, CommandId, CommandSpec, Role, SessionId, SortOrder, StdinChunk};
use forkyard_protocol::agent::Stdin;
use forkyard_runtime::{CommandHandle, CommandInfo, Guests};
use forkyard_storage::{OutputAccess, OutputDirectory};
use forkyard_store::{Act, CommandRecord, PageRequest, ProjectRecord, Sealer, Store};
use forkyard_tenancy::{Actor, Idempotency, Receipts, Repetition};

use super::spawn::Spawner;
use crate::access::GuestAccess;
use crate::memory::carried::carried_id;

const STDIN_TIMEOUT_MS: u64 = 30_000;
/// Vercel's list of commands has no pages, so it is cut at this many, or at this much of their arguments.
const MAX_LISTED: usize = 1000;
const MAX_LISTED_BYTES: usize = 16 << 20;
const LIST_STEP: u32 = 20;

#[derive(Debug, new)]
pub struct Commands {
    store: Store,
    sealer: Arc<Sealer>,

    guests: Arc<Guests>,
    access: Arc<GuestAccess>,
    output: Arc<OutputDirectory>,
    output_access: Arc<OutputAccess>,
    receipts: Arc<Receipts>,
    spawner: Arc<Spawner>,
}

impl Commands {
    pub async fn run(
        &self,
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
                let handle = self.logged(project, session, &id).await?;
                return if spec.is_awaited { self.keep_awake(handle).await } else { Ok(handle) };
            }
        };
        let guest = self.access.acquire(project, session).await?;
        let in_use = spec.is_awaited.then(|| guest.usage.stream());
        let handle = self.spawner.spawn(project, Arc::clone(&guest), spec, None, receipt).await?;
        Ok(in_use.into_iter().fold(handle, CommandHandle::attended))
    }

    /// For a caller who waits for a command or follows it. Unless they may only read, that uses its sandbox.
    pub async fn attend(&self, handle: CommandHandle, by: &Actor) -> Result<CommandHandle> {
        if by.require(Role::Run).is_ok() { self.keep_awake(handle).await } else { Ok(handle) }
    }

    /// Wakes a command's sandbox, and keeps that from an idle pause. A service never ends, so it gets neither.
    async fn keep_awake(&self, handle: CommandHandle) -> Result<CommandHandle> {
        let session = handle.with_record(|record| {
            (record.ending.is_none() && record.service.is_none()).then(|| record.session.clone())
        });
        let Some(guest) = session.and_then(|session| self.guests.get(&session)) else { return Ok(handle) };
        let handle = handle.attended(guest.usage.stream());
        match self.access.wake(Arc::clone(&guest)).await {
            // If it is stopping, the command's own end says so.
            Err(error) if guest.is_running() => Err(error),
            _ => Ok(handle),
        }
    }

    /// A command to wait for or to read. It needs a running session, unless it was a waited one: a client
    /// that lost that stream would take the refusal as its cue to resume and run the command again.
    pub async fn get(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<CommandHandle> {
        match self.guests.running(project, session).await {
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
        let guest = self.access.acquire(project, session).await?;
        let handle = self.handle(session, id).await.map_err(as_gone)?;
        let act = Act::Signal { command: handle.id(), signal, by: by.name.clone() };
        self.store.note(session, act).await;
        guest.agent.signal(&handle.first_id(), signal).await.map_err(|error| guest.explain(error))?;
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
        let guest = self.access.acquire(project, session).await?;
        let handle = self.handle(session, id).await.map_err(as_gone)?;
        let stdin = Stdin { offset: chunk.offset, close: chunk.close, timeout_ms: STDIN_TIMEOUT_MS };
        let progress = guest
            .agent
            .stdin(&handle.first_id(), stdin, &chunk.data)
            .await
            .map_err(|error| guest.explain(error))?;

        if progress.stalled {
            let stalled = Code::CommandStdinTimeout.because("The command is not reading its input.");
            return Err(ApiError { bytes_written: Some(progress.total), ..stalled }.into());
        }
        Ok((handle.command(), progress.total))
    }

    async fn handle(&self, session: &SessionId, id: &CommandId) -> Result<CommandHandle> {
        let running = |id: &CommandId| {
            self.guests.get(session).and_then(|guest| lock(&guest.commands.handles).get(id).cloned())
        };
        if let Some(handle) = running(id) {
            return Ok(handle);
        }
        let mut record = self.stored_command(session, id).await?;
        if record.id != *id {
            if let Some(handle) = running(&record.id) {
                return Ok(handle);
            }
            // It may have ended just now.
            record = self.stored_command(session, &record.id).await?;
        }
        if record.ending.is_none() {
            return refuse(Code::NotFound, format_args!("The command {id} has not started yet."));
        }
        let (args, path) =
            (self.sealer.unseal(&record.id, &record.args)?, self.output.spool_path(session, &record.id));
        CommandHandle::ended(record, args, path).await
    }

    fn show_command(&self, record: CommandRecord) -> Result<CommandInfo> {
        let args = self.sealer.unseal(&record.id, &record.args)?;
        Ok(CommandInfo { record, args })
    }

    /// A command that carries on from saved memory is also found by the ids that it had before.
    async fn stored_command(&self, session: &SessionId, id: &CommandId) -> Result<CommandRecord> {
        let earlier = match self.store.get::<CommandRecord>(id).await? {
            Some(record) if record.session == *session => return Ok(record),
            other => other,
        };
        let carried = carried_id(&self.sealer, session, earlier.as_ref().map_or(id, CommandRecord::first_id));
        let missing =
            || Code::NotFound.because(format_args!("There is no command {id} in this session.")).into();
        self.store.get(&carried).await?.ok_or_else(missing)
    }
}

/// Kill and stdin have one code for a command that never was and one that has exited.
fn as_gone(error: Error) -> Error {
    match error {
        Error::Refused(refusal) => ApiError { code: Code::CommandNotFoundOrExited, ..refusal }.into(),
        fault => fault,
    }
}

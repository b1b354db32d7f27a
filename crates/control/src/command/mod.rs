//! Commands.
//!
//! A command outlives the request that started it. One follower task copies its log from the agent
//! to a spool file and records its end; any number of readers then read that file at their own pace.

mod ending;
mod evidence;
mod follower;
mod handle;
mod log;
mod retention;
mod spool;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use forkyard_protocol::agent::{Spawn, Stdin};
use forkyard_store::{Act, Batch, CommandRecord, Durability, Effect, PageRequest, Project};
use forkyard_wire::{
    ApiError, Code, Command, CommandId, CommandReply, CommandRequest, KillRequest, SessionId, SortOrder,
    StdinRequest, resolve_path,
};

pub(crate) use self::ending::{cut_short, reported};
pub use self::handle::{CommandHandle, Output};
pub(crate) use self::log::{Log, frames};
pub(crate) use self::spool::{blocking, or_absent};
use crate::agent::Trouble;
use crate::error::{During, Result, log_failure, refuse};

use crate::locks::lock;
use crate::once::{Idempotency, Once};
use crate::{Actor, Control, clock, view};

const STDIN_PATIENCE_MS: u64 = 30_000;
/// Vercel's list of commands has no pages, so it is cut at this many, or at this much of their arguments.
const MAX_LISTED: usize = 1000;
const MAX_LISTED_BYTES: usize = 16 << 20;
const LIST_STEP: u32 = 20;

impl Control {
    pub async fn run(
        self: &Arc<Self>,
        project: &Project,
        session: &SessionId,
        request: CommandRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<CommandHandle> {
        request.check()?;
        let ticket = match self.once(&project.id, idempotency).await? {
            Once::First(ticket) => ticket,
            // Never a 410, after which the client would run the command again in a new session.
            Once::Repeat(effect) => {
                let id = effect.command.ok_or("it names no command").during("use a receipt")?;
                return self.logged_command(project, session, &id).await;
            }
        };
        let live = self.running(project, session).await?;
        self.admit().await?;
        let (id, args) = (CommandId::random(), request.args.unwrap_or_default());
        let text_bytes = request.command.len() + args.iter().map(String::len).sum::<usize>();
        self.storage.admit_command(project, text_bytes as u64).await?;
        let record = CommandRecord {
            args: self.sealer.seal(&id, &args),
            id,
            session: session.clone(),
            program: request.command,
            waited: request.wait == Some(true),
            cwd: resolve_path(&live.cwd, "cwd", request.cwd.as_deref())?,
            started_at: clock::now(),
            timeout: request.timeout,
            stored_bytes: 0,
            truncated: false,
            ending: None,
            evidence: evidence::at_start(&live),
        };
        let spawn = Spawn {
            program: record.program.clone(),
            args,
            cwd: request.cwd,
            env: request.env.unwrap_or_default(),
            sudo: request.sudo.unwrap_or(false),
            stdin: request.attach_stdin.unwrap_or(false),
            timeout_ms: request.timeout,
        };
        self.to_the_end(|control| async move {
            let _pass = live.enter().await?;
            let _room = live.admit_command(&spawn.args)?;
            // On record first, so that no command runs that a restarted server would not know of.
            let effect = Effect { sessions: Vec::new(), command: Some(record.id.clone()) };
            control
                .store
                .commit(ticket.record(Batch::new().put(&record), effect), Durability::Process)
                .await?;
            match live.agent.spawn(&record.id, &spawn).await {
                Ok(_) => Ok(control.follow(&live, record, spawn.args, 0)),
                Err(trouble) => {
                    if matches!(trouble, Trouble::Silent(_)) {
                        control.follow(&live, record, spawn.args, 0);
                    } else {
                        let forget = ticket.withdraw(Batch::new().remove(&record));
                        log_failure(
                            control
                                .store
                                .commit(forget, Durability::Process)
                                .await
                                .during("forget a command"),
                        );
                    }
                    Err(ApiError::from(trouble).into())
                }
            }
        })
        .await
    }

    /// A command to wait for or to read. It needs a running session, unless it was a waited one: a client
    /// that lost that stream would take the refusal as its cue to resume and run the command again.
    pub async fn command(
        self: &Arc<Self>,
        project: &Project,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<CommandHandle> {
        match self.running(project, session).await {
            Ok(_) => self.handle(session, id).await,
            Err(_) if self.stored_command(session, id).await.is_ok_and(|record| record.waited) => {
                self.logged_command(project, session, id).await
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// A command of any session, for as long as its output is kept.
    pub async fn logged_command(
        self: &Arc<Self>,
        project: &Project,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<CommandHandle> {
        if !self.has_output(project, &self.session_record(project, session).await?).await? {
            return refuse(Code::NotFound, "The session's output is past the project's log retention.");
        }
        self.handle(session, id).await
    }

    /// A command's record, also after its session has ended.
    pub async fn command_record(
        &self,
        project: &Project,
        session: &SessionId,
        id: &CommandId,
    ) -> Result<Command> {
        self.session_record(project, session).await?;
        self.show_command(self.stored_command(session, id).await?)
    }

    pub async fn commands(&self, project: &Project, session: &SessionId) -> Result<Vec<Command>> {
        self.session_record(project, session).await?;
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
        project: &Project,
        session: &SessionId,
        id: &CommandId,
        request: KillRequest,
        by: &Actor,
    ) -> Result<Command> {
        request.check()?;
        let live = self.running(project, session).await?;
        let handle = self.handle(session, id).await.map_err(as_gone)?;
        let act = Act::Signal { command: id.clone(), signal: request.signal, by: by.name.clone() };
        self.note(session, act).await;
        live.agent.signal(id, request.signal).await.map_err(|trouble| live.explain(trouble))?;
        Ok(handle.command())
    }

    pub async fn write_stdin(
        &self,
        project: &Project,
        session: &SessionId,
        id: &CommandId,
        request: StdinRequest,
    ) -> Result<CommandReply> {
        let data = STANDARD.decode(request.data.unwrap_or_default());
        let data = data.map_err(|_| ApiError::invalid("data", "it is not base64"))?;
        let live = self.running(project, session).await?;
        let handle = self.handle(session, id).await.map_err(as_gone)?;
        let stdin = Stdin {
            offset: request.offset,
            close: request.close.unwrap_or(false),
            patience_ms: STDIN_PATIENCE_MS,
        };
        let progress = live.agent.stdin(id, stdin, &data).await.map_err(|trouble| live.explain(trouble))?;
        let bytes_written = Some(progress.total);
        if progress.stalled {
            let stalled = Code::CommandStdinTimeout.because("The command is not reading its input.");
            return Err(ApiError { bytes_written, ..stalled }.into());
        }
        Ok(CommandReply { command: handle.command(), bytes_written })
    }

    async fn handle(&self, session: &SessionId, id: &CommandId) -> Result<CommandHandle> {
        if let Some(handle) = self.live(session).and_then(|live| lock(&live.commands).get(id).cloned()) {
            return Ok(handle);
        }
        match self.stored_command(session, id).await? {
            record if record.ending.is_some() => {
                let args = self.sealer.unseal(id, &record.args)?;
                CommandHandle::ended(record, args, self.spool_path(session, id)).await
            }
            _ => refuse(Code::NotFound, format_args!("The command {id} has not started yet.")),
        }
    }

    fn show_command(&self, record: CommandRecord) -> Result<Command> {
        let args = self.sealer.unseal(&record.id, &record.args)?;
        Ok(view::command(record, args))
    }

    async fn stored_command(&self, session: &SessionId, id: &CommandId) -> Result<CommandRecord> {
        match self.store.get::<CommandRecord>(id).await? {
            Some(record) if record.session == *session => Ok(record),
            _ => refuse(Code::NotFound, format_args!("There is no command {id} in this session.")),
        }
    }
}

/// Kill and stdin have one code for a command that never was and one that has exited.
fn as_gone(error: crate::Error) -> crate::Error {
    match error {
        crate::Error::Refused(refusal) => ApiError { code: Code::CommandNotFoundOrExited, ..refusal }.into(),
        fault => fault,
    }
}

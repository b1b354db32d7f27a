//! Terminals. Unlike a command, a terminal lasts only as long as its client, and nothing of it is recorded.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::{Buf, Bytes, BytesMut};
use derive_new::new;
use forkyard_common::{Result, clock, lock, refuse};
use forkyard_model::{ApiError, Code, CommandSpec, ProjectId, SessionId};
use forkyard_protocol::agent::{self, Spawn, WindowSize};
use forkyard_protocol::log::Frame;
use forkyard_runtime::{AgentError, Guest, Guests, MAX_TERMINALS, Outflow, Tunnel, UseGuard, reported};
use forkyard_store::ProjectRecord;
use forkyard_tenancy::Actor;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::OwnedSemaphorePermit;

use crate::access::{AwakeGuest, GuestAccess};

/// For how long a token opens terminals. Those that are open outlast it.
const TOKEN_LIFETIME_MS: u64 = 5 * 60 * 1000;
/// How many tokens a session remembers. One more displaces the oldest.
const MAX_TOKENS: usize = 1024;

/// A token that was handed out, and to whom.
struct TerminalToken {
    token: String,
    actor: Actor,
    expires_at: u64,
}

/// The right to one of a session's terminals.
#[derive(Debug)]
pub struct TerminalPermit {
    access: Arc<GuestAccess>,
    guest: Arc<Guest>,
    actor: Actor,
    _in_use: UseGuard,
    _permit: OwnedSemaphorePermit,
}

/// The way into a terminal.
#[derive(Debug)]
pub struct TerminalInput<'a> {
    permit: &'a TerminalPermit,
    tunnel: String,
    input: DuplexStream,
}

/// The way out of a terminal. Dropping it hangs the program up.
#[derive(Debug)]
pub struct TerminalOutput {
    output: Outflow,
    arrived: BytesMut,
}

#[derive(Debug)]
pub enum TerminalFrame {
    Output(Bytes),
    /// Comes after all output.
    Exit(u8),
}

#[derive(Debug, new)]
pub struct Terminals {
    guests: Arc<Guests>,
    access: Arc<GuestAccess>,
    /// Oldest first, for as long as the session runs.
    #[new(default)]
    tokens: Mutex<HashMap<SessionId, VecDeque<TerminalToken>>>,
}

impl Terminals {
    pub async fn issue_token(
        self: &Arc<Self>,
        project: &ProjectRecord,
        actor: Actor,
        session: &SessionId,
    ) -> Result<String> {
        let guest = self.access.acquire(project, session).await?;
        let (token, now) = (hex::encode(rand::random::<[u8; 32]>()), clock::now());
        let mut by_session = lock(&self.tokens);
        let tokens = by_session.entry(guest.id.clone()).or_insert_with(|| {
            let (this, id, closed) = (Arc::clone(self), guest.id.clone(), guest.agent.closed().clone());
            tokio::spawn(async move {
                closed.cancelled().await;
                lock(&this.tokens).remove(&id);
            });
            VecDeque::new()
        });
        while tokens.len() >= MAX_TOKENS || tokens.front().is_some_and(|oldest| oldest.expires_at <= now) {
            tokens.pop_front();
        }
        tokens.push_back(TerminalToken { token: token.clone(), actor, expires_at: now + TOKEN_LIFETIME_MS });
        Ok(token)
    }

    pub async fn redeem(&self, session: &SessionId, token: &str) -> Result<TerminalPermit> {
        let guest = self.guests.if_running(session).await?;
        let holder = |guest: &Guest| {
            lock(&self.tokens)
                .get(&guest.id)?
                .iter()
                .find(|issued| issued.admits(token))
                .map(|issued| issued.actor.clone())
        };
        let Some((actor, guest)) = guest.as_deref().and_then(holder).zip(guest) else {
            return refuse(
                Code::Forbidden,
                "The `token` has expired, or is not for a running session by this id.",
            );
        };
        if let Some(refusal) = actor.revoked().now_or_never() {
            return Err(refusal.into());
        }
        let Ok(permit) = guest.visitors.terminals.clone().try_acquire_owned() else {
            let message = format_args!("The session already has {MAX_TERMINALS} terminals.");
            return refuse(Code::SandboxLimitReached, message);
        };
        Ok(TerminalPermit {
            access: Arc::clone(&self.access),
            _in_use: guest.usage.stream(),
            guest,
            actor,
            _permit: permit,
        })
    }
}

impl TerminalToken {
    fn admits(&self, token: &str) -> bool {
        verify_slices_are_equal(self.token.as_bytes(), token.as_bytes()).is_ok()
            && clock::now() < self.expires_at
    }
}

// A token must reach no log.
impl fmt::Debug for TerminalToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TerminalToken").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

impl TerminalPermit {
    pub fn project(&self) -> &ProjectId {
        &self.guest.project
    }

    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// `size` is in columns and rows.
    pub async fn start(
        &self,
        command: CommandSpec,
        size: (u16, u16),
    ) -> Result<(TerminalInput<'_>, TerminalOutput), ApiError> {
        let size = window(size);
        let spawn = Spawn {
            program: command.program,
            args: command.args,
            cwd: command.cwd,
            env: command.env,
            sudo: false,
            stdin: true,
            timeout_ms: None,
            ends_group: false,
        };
        let Tunnel { id, input, output } =
            self.wake().await?.agent.terminal(&agent::Terminal { spawn, size }).await.map_err(explain)?;
        Ok((
            TerminalInput { permit: self, tunnel: id, input },
            TerminalOutput { output, arrived: BytesMut::new() },
        ))
    }

    /// Resolves, with the refusal to give, when the key that got the token is revoked.
    pub async fn revoked(&self) -> ApiError {
        self.actor.revoked().await
    }

    /// Resolves on that, or when the session has ended.
    pub async fn lost(&self) {
        self.guest.agent.closed().run_until_cancelled(self.revoked()).await;
    }

    async fn wake(&self) -> Result<AwakeGuest, ApiError> {
        match self.access.wake(Arc::clone(&self.guest)).await {
            Err(error) if !self.guest.is_running() => Err(explain(AgentError::silent(error))),
            awake => Ok(awake?),
        }
    }
}

impl TerminalInput<'_> {
    /// Waits while the program does not read. If the terminal has ended, its output says how.
    pub async fn write(&mut self, keys: &[u8]) {
        if self.permit.wake().await.is_ok() {
            let _ = self.input.write_all(keys).await;
        }
    }

    pub async fn resize(&self, size: (u16, u16)) -> Result<(), ApiError> {
        self.permit.wake().await?.agent.resize(&self.tunnel, window(size)).await.map_err(explain)
    }
}

impl TerminalOutput {
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<TerminalFrame, ApiError> {
        self.receive().await.map_err(explain)
    }

    async fn receive(&mut self) -> Result<TerminalFrame, AgentError> {
        loop {
            if let Some((frame, size)) = Frame::decode(&self.arrived).map_err(AgentError::silent)? {
                let frame = match frame {
                    Frame::Stdout(bytes) | Frame::Stderr(bytes) => {
                        TerminalFrame::Output(Bytes::copy_from_slice(bytes))
                    }
                    Frame::End(end) => TerminalFrame::Exit(reported(end).exit_code),
                };
                self.arrived.advance(size);
                return Ok(frame);
            }
            let chunk =
                self.output.next().await.ok_or_else(|| AgentError::silent("the terminal has no end"))?;
            self.arrived.extend_from_slice(&chunk.map_err(AgentError::silent)?);
        }
    }
}

fn explain(error: AgentError) -> ApiError {
    match error {
        AgentError::Silent(_) => {
            Code::SandboxStreamClosed.because("The sandbox has stopped, or no longer answers.")
        }
        AgentError::Refused(_) => error.into(),
    }
}

fn window((columns, rows): (u16, u16)) -> WindowSize {
    WindowSize { columns, rows }
}

//! Terminals. Unlike a command, a terminal lasts only as long as its client, and nothing of it is recorded.

use std::fmt;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::{Buf, Bytes, BytesMut};
use forkyard_protocol::agent::{self, Spawn, WindowSize};
use forkyard_protocol::log::Frame;
use forkyard_store::Project;
use forkyard_wire::{ApiError, Code, ProjectId, SessionId, TerminalSize, TerminalStart};
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::OwnedSemaphorePermit;

use crate::agent::{Agent, Outflow, Trouble, Tunnel};
use crate::command::reported;
use crate::error::{Result, refuse};
use crate::live::Live;
use crate::locks::lock;
use crate::{Actor, Control, clock};

/// How many terminals a session may have open.
pub const MAX_TERMINALS: usize = 64;
/// For how long a token opens terminals. Those that are open outlast it.
const TICKET_LIFETIME_MS: u64 = 5 * 60 * 1000;
/// How many tokens a session remembers. One more displaces the oldest.
const MAX_TICKETS: usize = 1024;

/// A token that was handed out, and to whom.
pub struct Ticket {
    token: String,
    actor: Actor,
    expires_at: u64,
}

/// The right to one of a session's terminals.
#[derive(Debug)]
pub struct Seat {
    agent: Agent,
    pub(crate) project: ProjectId,
    pub(crate) actor: Actor,
    _permit: OwnedSemaphorePermit,
}

/// The way into a terminal.
#[derive(Debug)]
pub struct Keyboard<'a> {
    seat: &'a Seat,
    tunnel: String,
    input: DuplexStream,
}

/// The way out of a terminal. Dropping it hangs the program up.
#[derive(Debug)]
pub struct Screen {
    output: Outflow,
    arrived: BytesMut,
}

#[derive(Debug)]
pub enum Shown {
    Output(Bytes),
    /// Comes after all output.
    Exit(u8),
}

impl Control {
    pub async fn terminal_token(
        &self,
        project: &Project,
        actor: Actor,
        session: &SessionId,
    ) -> Result<String> {
        let live = self.running(project, session).await?;
        let (token, now) = (hex::encode(rand::random::<[u8; 32]>()), clock::now());
        let mut tickets = lock(&live.ingress.tickets);
        while tickets.len() >= MAX_TICKETS || tickets.front().is_some_and(|oldest| oldest.expires_at <= now) {
            tickets.pop_front();
        }
        tickets.push_back(Ticket { token: token.clone(), actor, expires_at: now + TICKET_LIFETIME_MS });
        Ok(token)
    }

    pub async fn take_seat(&self, session: &SessionId, token: &str) -> Result<Seat> {
        let live = self.if_running(session).await?;
        let holder = |live: &Live| {
            lock(&live.ingress.tickets)
                .iter()
                .find(|ticket| ticket.admits(token))
                .map(|ticket| ticket.actor.clone())
        };
        let Some((actor, live)) = live.as_deref().and_then(holder).zip(live) else {
            return refuse(
                Code::Forbidden,
                "The `token` has expired, or is not for a running session by this id.",
            );
        };
        if let Some(refusal) = actor.revoked().now_or_never() {
            return Err(refusal.into());
        }
        let Ok(permit) = live.ingress.terminals.clone().try_acquire_owned() else {
            let message = format_args!("The session already has {MAX_TERMINALS} terminals.");
            return refuse(Code::SandboxLimitReached, message);
        };
        Ok(Seat { agent: live.agent.clone(), project: live.project.clone(), actor, _permit: permit })
    }
}

impl Ticket {
    fn admits(&self, token: &str) -> bool {
        verify_slices_are_equal(self.token.as_bytes(), token.as_bytes()).is_ok()
            && clock::now() < self.expires_at
    }
}

// A token must reach no log.
impl fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Ticket").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

impl Seat {
    pub fn project(&self) -> &ProjectId {
        &self.project
    }

    pub async fn start(&self, start: TerminalStart) -> Result<(Keyboard<'_>, Screen), ApiError> {
        let size = window(TerminalSize { cols: start.cols, rows: start.rows });
        let command = start.into_command()?;
        let spawn = Spawn {
            program: command.command,
            args: command.args.unwrap_or_default(),
            cwd: command.cwd,
            env: command.env.unwrap_or_default(),
            sudo: false,
            stdin: true,
            timeout_ms: None,
        };
        let Tunnel { id, input, output } =
            self.agent.terminal(&agent::Terminal { spawn, size }).await.map_err(explain)?;
        Ok((Keyboard { seat: self, tunnel: id, input }, Screen { output, arrived: BytesMut::new() }))
    }

    /// Resolves, with the refusal to give, when the key that got the token is revoked.
    pub async fn revoked(&self) -> ApiError {
        self.actor.revoked().await
    }

    /// Resolves on that, or when the session has ended.
    pub async fn lost(&self) {
        self.agent.closed().run_until_cancelled(self.revoked()).await;
    }
}

impl Keyboard<'_> {
    /// Waits while the program does not read. If the terminal has ended, its screen says how.
    pub async fn press(&mut self, keys: &[u8]) {
        let _ = self.input.write_all(keys).await;
    }

    pub async fn resize(&self, size: TerminalSize) -> Result<(), ApiError> {
        self.seat.agent.resize(&self.tunnel, window(size)).await.map_err(explain)
    }
}

impl Screen {
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Shown, ApiError> {
        self.receive().await.map_err(explain)
    }

    async fn receive(&mut self) -> Result<Shown, Trouble> {
        loop {
            if let Some((frame, size)) = Frame::decode(&self.arrived).map_err(Trouble::silent)? {
                let shown = match frame {
                    Frame::Stdout(bytes) | Frame::Stderr(bytes) => {
                        Shown::Output(Bytes::copy_from_slice(bytes))
                    }
                    Frame::End(end) => Shown::Exit(reported(end).exit_code),
                };
                self.arrived.advance(size);
                return Ok(shown);
            }
            let chunk = self.output.next().await.ok_or_else(|| Trouble::silent("the terminal has no end"))?;
            self.arrived.extend_from_slice(&chunk.map_err(Trouble::silent)?);
        }
    }
}

fn explain(trouble: Trouble) -> ApiError {
    match trouble {
        Trouble::Silent(_) => {
            Code::SandboxStreamClosed.because("The sandbox has stopped, or no longer answers.")
        }
        Trouble::Refused(_) => trouble.into(),
    }
}

fn window(size: TerminalSize) -> WindowSize {
    let (columns, rows) = size.or_default();
    WindowSize { columns, rows }
}

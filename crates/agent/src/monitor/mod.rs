//! PID 1 of a [jail](forkyard_protocol::engine): starts an engine's programs, and stands in for the
//! agent on the slot's socket. When any of them ends so does this, and with it the whole jail.

mod gvisor;
mod microvm;

use std::convert::Infallible;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use forkyard_protocol::agent::RefusalKind;
use forkyard_protocol::engine::MonitorSpec;
use forkyard_protocol::sensors::Sensors;
use forkyard_protocol::storage::DriveMount;
use rustix::process::WaitOptions;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::line::Line;
use crate::refusal::refuse;
use crate::{server, supervisor};

/// How much of the end of the programs' messages is kept, to say why they did not start.
const LOG_TAIL_BYTES: usize = 1024;

/// Starts an engine's programs.
struct ProgramStarter {
    messages: PipeWriter,
    started: Vec<u32>,
}

impl ProgramStarter {
    /// The program inherits each descriptor that is not close-on-exec, and no variable but its own.
    fn start(&mut self, command: &mut Command) -> io::Result<()> {
        command.stdin(Stdio::null()).stdout(self.messages.try_clone()?).stderr(self.messages.try_clone()?);
        let child = command.env_remove(forkyard_protocol::agent::INVOCATION_VARIABLE).spawn();
        let name = command.get_program().display();
        self.started
            .push(child.map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?.id());
        Ok(())
    }
}

pub async fn run(machine: MonitorSpec, sensors: &Sensors, drives: &[DriveMount]) -> io::Result<()> {
    supervisor::start(sensors, None)?;
    let listener = server::inherit_listener()?;
    let (first, _) = listener.accept().await?;
    let mut log_tail = Vec::new();
    let mut unanswered = Some(first);
    let Err(error) = supervise(machine, drives, &listener, &mut unanswered, &mut log_tail).await;
    // Nothing of the server's first request has been read yet, so it can still be told the reason.
    if let Some(connection) = unanswered {
        let log_tail = String::from_utf8_lossy(&log_tail).replace(char::is_control, " ");
        let message = format_args!("the engine did not start: {error}. {}", log_tail.trim());
        server::refuse_all(connection, refuse(RefusalKind::Internal, message)).await;
    }
    Err(error)
}

async fn supervise(
    machine: MonitorSpec,
    drives: &[DriveMount],
    listener: &UnixListener,
    unanswered: &mut Option<UnixStream>,
    log_tail: &mut Vec<u8>,
) -> io::Result<Infallible> {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    let (reader, messages) = io::pipe()?;
    let mut starter = ProgramStarter { messages, started: Vec::new() };
    let mut exits = signal(SignalKind::child())?;
    start(machine, drives, far.into(), &mut starter)?;

    let first_exit = async {
        loop {
            exits.recv().await;
            while let Some((pid, status)) = rustix::process::wait(WaitOptions::NOHANG)? {
                if starter.started.contains(&pid.as_raw_pid().cast_unsigned()) {
                    return Err(io::Error::other(format!(
                        "its program ended with {}",
                        ExitStatus::from_raw(status.as_raw())
                    )));
                }
            }
        }
    };
    let carry = async {
        let mut line = Line::new(near.into())?;
        if line.call().await.is_err() {
            // The programs are on their way out, and have yet to say why.
            std::future::pending::<()>().await;
        }
        relay(line, unanswered.take().ok_or(io::ErrorKind::NotConnected)?, listener).await
    };
    tokio::select! {
        biased;
        failed = keep_tail(Receiver::from_owned_fd(reader.into())?, log_tail) => failed,
        ended = first_exit => ended,
        failed = carry => failed,
    }
}

/// The one place where the monitor tells the engines apart. `line` is the guest's end.
fn start(
    machine: MonitorSpec,
    drives: &[DriveMount],
    line: OwnedFd,
    starter: &mut ProgramStarter,
) -> io::Result<()> {
    match machine {
        MonitorSpec::Gvisor { limits, setuid } => gvisor::start(limits, setuid, drives, &line, starter),
        MonitorSpec::Microvm { limits, slot, accelerator } => {
            microvm::start(limits, slot, accelerator, line, starter)
        }
    }
}

/// A new connection replaces the last one.
async fn relay(
    mut line: Line,
    mut connection: UnixStream,
    listener: &UnixListener,
) -> io::Result<Infallible> {
    loop {
        connection = tokio::select! {
            accepted = listener.accept() => accepted?.0,
            ended = line.carry(connection) => {
                return Err(ended.err().unwrap_or_else(|| io::Error::other("the agent sent a break unasked")));
            }
        };
        line.call().await?;
    }
}

async fn keep_tail(mut messages: Receiver, kept: &mut Vec<u8>) -> io::Result<Infallible> {
    loop {
        // The starter holds the other end, so this never meets an end of file.
        messages.read_buf(kept).await?;
        kept.drain(..kept.len().saturating_sub(LOG_TAIL_BYTES));
    }
}

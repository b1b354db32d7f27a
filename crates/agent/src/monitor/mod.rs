//! PID 1 of a [jail](forkyard_protocol::engine): starts an engine's programs, and stands in for the
//! agent on the slot's socket. When any of them ends so does this, and with it the whole jail.

mod gvisor;
mod microvm;
mod programs;

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;

use forkyard_protocol::agent::RefusalKind;
use forkyard_protocol::engine::MonitorSpec;
use forkyard_protocol::sensors::Sensors;
use forkyard_protocol::storage::DriveMount;
use rustix::thread::UnshareFlags;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use self::gvisor::{ControlSocket, Runsc, RunscSetup};
use self::programs::{Programs, keep_tail};
use crate::line::{Line, LineHold};
use crate::refusal::refuse;
use crate::{server, supervisor};

pub async fn run(machine: MonitorSpec, sensors: &Sensors, drives: &[DriveMount]) -> io::Result<()> {
    // A restore may have to mount, and only a process with one thread can get a namespace for that.
    if matches!(machine, MonitorSpec::Gvisor { restore: Some(_), .. }) {
        forkyard_linux::process::unshare(UnshareFlags::NEWNS)?;
    }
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
    let ((programs, messages), exits, hold) =
        (Programs::new()?, signal(SignalKind::child())?, LineHold::default());
    let saver = start(machine, drives, far.into(), &programs).await?;
    let carry = async {
        let mut line = Line::of_monitor(near.into(), &hold)?;
        if line.call().await.is_err() {
            // The programs are on their way out, and have yet to say why.
            pending::<()>().await;
        }
        let save = async {
            match &saver {
                Some((runsc, control)) => runsc.serve(control, &hold, &programs).await,
                None => pending().await,
            }
        };
        tokio::select! {
            failed = relay(line, unanswered.take().ok_or(io::ErrorKind::NotConnected)?, listener) => failed,
            failed = save => failed,
        }
    };
    tokio::select! {
        biased;
        failed = keep_tail(messages, log_tail) => failed,
        ended = programs.reap(exits) => ended,
        failed = carry => failed,
    }
}

/// The one place where the monitor tells the engines apart. `line` is the guest's end. Gives what saves its memory.
async fn start(
    machine: MonitorSpec,
    drives: &[DriveMount],
    line: OwnedFd,
    programs: &Programs,
) -> io::Result<Option<(Runsc, ControlSocket)>> {
    match machine {
        MonitorSpec::Gvisor { limits, setuid, restore } => {
            let (setup, control) = (RunscSetup::new(limits, setuid, drives)?, ControlSocket::inherit()?);
            let runsc = match restore {
                Some(saved_kit) => gvisor::restore(setup, saved_kit, &control, line, programs).await?,
                None => gvisor::start(setup, line, programs)?,
            };
            Ok(Some((runsc, control)))
        }
        MonitorSpec::Microvm { limits, slot, accelerator } => {
            microvm::start(limits, slot, accelerator, line, programs).map(|()| None)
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

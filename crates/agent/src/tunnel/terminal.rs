//! Runs a program on a pseudo-terminal of its own.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use forkyard_protocol::agent::{RefusalKind, WindowSize};
use forkyard_protocol::log::Frame;
use forkyard_protocol::packet::pack;
use futures_util::{Stream, stream};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getsid, kill_process, kill_process_group};
use rustix::pty;
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use tokio::time::{Instant, timeout};

use super::line_eraser::LineEraser;
use super::{Endpoint, Tunnels};
use crate::process::{ChildProcess, Exit, Processes, ProgramSpec};
use crate::procfs;
use crate::refusal::{Result, cannot};

/// Unlike the link `/dev/ptmx`, this is in a mount where the guest can replace nothing.
const MULTIPLEXER: &str = "/dev/pts/ptmx";
/// More than a terminal holds. Past it, output after the exit comes from a child that writes for ever.
const MAX_LAST_BYTES: usize = 128 * 1024;

const HANG_UP_TIMEOUT: Duration = Duration::from_secs(1);

struct RunningTerminal {
    master: Rc<Endpoint>,
    /// While this is open the master never reads as ended, even if the program reopens its terminal.
    _slave: OwnedFd,
    child: Rc<ChildProcess>,
    started: Instant,
    kernel_hangs_up: bool,
}

/// Starts the program, and gives its output and then its end, in the frames of a log.
pub async fn start(
    tunnels: &Tunnels,
    id: String,
    program: ProgramSpec,
    size: WindowSize,
    processes: &Processes,
) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let failed = |error| cannot(RefusalKind::Exhausted, "open a terminal", error);
    let (master, slave) = open_pair(&program, size).map_err(failed)?;
    let master = tunnels.open(id, master).map_err(failed)?;
    let started = Instant::now();
    let child = Rc::new(processes.spawn_on_terminal(program, &slave).await?);
    master.session.set(Pid::from_raw(child.id().cast_signed()));
    master.line_eraser.replace((!processes.engine.discards_interrupted_line).then(LineEraser::default));
    let terminal = RunningTerminal {
        master,
        _slave: slave,
        child,
        started,
        kernel_hangs_up: processes.engine.hangs_up_foreground,
    };
    Ok(stream::unfold(Some(terminal), |terminal| async {
        let terminal = terminal?;
        let mut frames = Vec::new();
        let goes_on = terminal.next(&mut frames).await;
        Some((Ok(pack(&frames).into()), goes_on.then_some(terminal)))
    }))
}

/// A terminal that has just closed needs no size.
pub fn resize(tunnels: &Tunnels, id: &str, size: WindowSize) -> Result<()> {
    let Some(master) = tunnels.find(id) else { return Ok(()) };
    termios::tcsetwinsize(&master.descriptor, winsize(size))
        .map_err(|error| cannot(RefusalKind::Invalid, "resize the terminal", error))?;
    // Debian's gVisor sends no signal, and does not say which group is in the foreground.
    if termios::tcgetpgrp(&master.descriptor) == Err(Errno::NOTTY) {
        let session = master.session.get();
        let members = procfs::processes().filter_map(|pid| Pid::from_raw(pid.cast_signed()));
        for member in members.filter(|pid| session.is_some() && getsid(Some(*pid)).ok() == session) {
            let _ = kill_process(member, Signal::WINCH);
        }
    }
    Ok(())
}

fn open_pair(program: &ProgramSpec, size: WindowSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = rustix::fs::open(MULTIPLEXER, flags | OFlags::NONBLOCK, Mode::empty())?;
    pty::unlockpt(&master)?;
    let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    rustix::fs::fchown(&slave, Some(program.user.uid), None)?;
    termios::tcsetwinsize(&slave, winsize(size))?;
    // Without this, erasing a character of several bytes would leave some behind.
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    Ok((master, slave))
}

fn winsize(size: WindowSize) -> Winsize {
    Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
}

impl RunningTerminal {
    /// Adds the next frames, and says whether more follow.
    async fn next(&self, frames: &mut Vec<u8>) -> bool {
        tokio::select! {
            biased;
            exit = self.child.exit() => {
                self.finish(exit, frames);
                false
            }
            Ok(bytes) = self.master.read() => {
                Frame::Stdout(&bytes).encode(frames);
                true
            }
        }
    }

    /// A read that would block first waits for the kernel to pass on all that was written, so it misses nothing.
    fn finish(&self, exit: Exit, frames: &mut Vec<u8>) {
        while frames.len() < MAX_LAST_BYTES
            && let Ok(bytes) = self.master.read_now()
            && !bytes.is_empty()
        {
            Frame::Stdout(&bytes).encode(frames);
        }
        Frame::End(exit.end(self.started)).encode(frames);
    }
}

/// Closing the master hangs the program up. It is left to end in its own way, so that a shell can pass
/// the signal on to its jobs, and `nohup` works.
impl Drop for RunningTerminal {
    fn drop(&mut self) {
        let (child, group) =
            (Rc::clone(&self.child), self.master.session.get().filter(|_| !self.kernel_hangs_up));
        tokio::task::spawn_local(async move {
            // gVisor does not send the signal itself.
            if timeout(HANG_UP_TIMEOUT, child.exit()).await.is_err() {
                let _ = child.signal(Signal::HUP.as_raw());
            }
            child.exit().await;
            // Nor does it hang up the foreground when the session's leader ends.
            let _ = group.map(|group| kill_process_group(group, Signal::HUP));
        });
    }
}

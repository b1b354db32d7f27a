//! Starts processes, and is the one place that reaps them, orphans included.
//!
//! Everything runs on one thread, so a [`ChildProcess`] that shows no exit has not been reaped, and its id
//! cannot have passed to another process.

mod cgroups;
mod program;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use forkyard_linux::spawn::{self, SpawnFailure, Stdio};
use forkyard_protocol::agent::{CgroupLayout, RefusalKind};
use forkyard_protocol::log::{End, ProcessStatus};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{self as signal, SignalKind};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

use self::cgroups::{Leaf, Leaves};
pub use self::program::ProgramSpec;
use crate::engine::EngineProfile;
use crate::figures::{self, Figures};
use crate::refusal::{Result, cannot, refuse};

/// How long a child may take to execute its program. Only one that is stopped or starved comes near it.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long after a reaping the empty leaves are removed. The wait keeps that off a command's own time.
const SWEEP_DELAY: Duration = Duration::from_millis(100);

pub struct Processes {
    pub engine: &'static EngineProfile,
    leaves: Leaves,
    /// Only a container has any.
    figures: Option<Figures>,
    started: Notify,
    running: RefCell<HashMap<Pid, Running>>,
}

struct Running {
    leaf: Leaf,
    /// What [`Leaves::refused_forks`] gave at the start.
    refused_before: u32,
    /// Those that the agent made itself.
    memory_kills: u32,
    sender: watch::Sender<Option<Exit>>,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub status: ProcessStatus,
    pub memory_kills: u32,
    /// Absent under a kernel that does not count them.
    pub refused_forks: Option<u32>,
    pub at: Instant,
}

impl Exit {
    /// The last frame of a program that began at `started`, without what only a command reports.
    pub fn end(self, started: Instant) -> End {
        End {
            status: self.status,
            timed_out: false,
            memory_kills: self.memory_kills,
            refused_forks: None,
            duration_ms: self.at.duration_since(started).as_millis().try_into().unwrap_or(u64::MAX),
        }
    }
}

impl Processes {
    /// Takes over the inherited cgroup directories, and starts reaping.
    pub fn start(
        engine: &'static EngineProfile,
        cgroups: CgroupLayout,
        figures: Option<Figures>,
    ) -> io::Result<Rc<Self>> {
        let leaves = Leaves::inherit(cgroups, engine.reuses_leaves)?;
        let processes =
            Rc::new(Self { engine, leaves, figures, started: Notify::new(), running: RefCell::default() });
        tokio::task::spawn_local(Rc::clone(&processes).refresh_forever());
        // The server has yet to send its first call.
        processes.leaves.make_ahead();
        tokio::task::spawn_local(Rc::clone(&processes).reap_forever(signal::signal(SignalKind::child())?));
        Ok(processes)
    }

    /// Starts a program in a leaf of its own, and waits until it has been executed.
    /// A standard stream that is not given is `/dev/null`, like the agent's own.
    pub async fn spawn(&self, program: ProgramSpec, stdio: [Option<OwnedFd>; 3]) -> Result<ChildProcess> {
        let streams = stdio.each_ref().map(|stream| stream.as_ref().map(AsFd::as_fd));
        let forked = self.fork(&program, Stdio::Streams(streams))?;
        drop(stdio);
        Self::executed(&program, forked).await
    }

    /// As [`Self::spawn`], with a terminal to control the program and be its three streams.
    pub async fn spawn_on_terminal(&self, program: ProgramSpec, terminal: &OwnedFd) -> Result<ChildProcess> {
        Self::executed(&program, self.fork(&program, Stdio::Terminal(terminal.as_fd()))?).await
    }

    async fn executed(
        program: &ProgramSpec,
        (child, report): (ChildProcess, OwnedFd),
    ) -> Result<ChildProcess> {
        let failed = |error| cannot(RefusalKind::Internal, format_args!("start {}", program.name), error);
        let mut report = Receiver::from_owned_fd(report).map_err(failed)?;
        let mut bytes = Vec::new();
        let Ok(read) = timeout(START_TIMEOUT, report.read_to_end(&mut bytes)).await else {
            let message =
                format!("{} did not start within {} seconds", program.name, START_TIMEOUT.as_secs());
            return Err(refuse(RefusalKind::Exhausted, message));
        };
        read.map_err(failed)?;

        SpawnFailure::decode(&bytes).map_or(Ok(child), |failure| Err(program.explain(failure)))
    }

    fn fork(&self, program: &ProgramSpec, stdio: Stdio<'_>) -> Result<(ChildProcess, OwnedFd)> {
        let strings = program.strings()?;
        self.figures.iter().for_each(Figures::refresh);
        self.started.notify_one();
        let new_session = self.engine.starts_sessions;
        let (leaf, (pid, report)) = self
            .leaves
            .create(|cgroup| spawn::spawn(&strings.plan(&program.user, stdio, cgroup, new_session)))
            .map_err(|error| cannot(RefusalKind::Internal, format_args!("start {}", program.name), error))?;
        let (sender, exit) = watch::channel(None);
        let refused_before = self.leaves.refused_forks(None);
        self.running.borrow_mut().insert(pid, Running { leaf, refused_before, memory_kills: 0, sender });
        Ok((ChildProcess { pid, exit }, report))
    }

    /// Counts a kill for want of memory against the first of these processes that the agent started.
    pub fn count_memory_kill(&self, mut candidates: impl Iterator<Item = Pid>) {
        let mut running = self.running.borrow_mut();
        if let Some(command) =
            candidates.find(|pid| running.contains_key(pid)).and_then(|pid| running.get_mut(&pid))
        {
            command.memory_kills += 1;
        }
    }

    async fn refresh_forever(self: Rc<Self>) {
        let Some(figures) = &self.figures else { return };
        // Nothing reads them before the first command, however long a prepared sandbox waits for it.
        self.started.notified().await;
        loop {
            let is_idle = self.running.borrow().is_empty();
            if is_idle {
                let _ = timeout(figures::IDLE_INTERVAL, self.started.notified()).await;
            }
            tokio::time::sleep(figures::BUSY_INTERVAL).await;
            figures.refresh();
        }
    }

    /// The last process of any leaf is a child of ours, so a sweep after each reaping misses none.
    async fn reap_forever(self: Rc<Self>, mut exits: signal::Signal) {
        while exits.recv().await.is_some() {
            self.reap();
            let sweep = Instant::now() + SWEEP_DELAY;
            while Instant::now() < sweep && timeout_at(sweep, exits.recv()).await.is_ok() {
                self.reap();
            }
            self.leaves.sweep();
        }
    }

    fn reap(&self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let Some(status) = ending(status) else {
                // A child that calls `PTRACE_TRACEME` makes us its debugger, and would wait on us for ever.
                let _ = rustix::process::kill_process(pid, Signal::KILL);
                continue;
            };
            if let Some(Running { leaf, refused_before, memory_kills, sender }) =
                self.running.borrow_mut().remove(&pid)
            {
                let memory_kills = memory_kills + self.leaves.memory_kills(&leaf);
                let refused_forks = match status {
                    ProcessStatus::Exited(0) => 0,
                    _ => self.leaves.refused_forks(Some(&leaf)).saturating_sub(refused_before),
                };
                let refused_forks = self.leaves.exist().then_some(refused_forks);
                sender.send_replace(Some(Exit { status, memory_kills, refused_forks, at: Instant::now() }));
                self.leaves.retire(leaf, memory_kills);
            }
        }
    }
}

fn ending(status: WaitStatus) -> Option<ProcessStatus> {
    let byte = |number: Option<i32>| u8::try_from(number?).ok();
    byte(status.exit_status())
        .map(ProcessStatus::Exited)
        .or(byte(status.terminating_signal()).map(ProcessStatus::Signalled))
}

/// A process that leads its own group. If it is dropped while running, the group is killed.
pub struct ChildProcess {
    pid: Pid,
    exit: watch::Receiver<Option<Exit>>,
}

impl ChildProcess {
    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    pub fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    pub async fn exit(&self) -> Exit {
        let exit = self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
        exit.expect("the reaper keeps the sender until it has sent the exit")
    }

    /// Sends `SIGKILL` to the group, or any other signal to the process alone. After the exit it does nothing.
    pub fn signal(&self, number: i32) -> io::Result<()> {
        if self.has_exited() {
            return Ok(());
        }
        if number == Signal::KILL.as_raw() {
            // A child that has only just been forked has no group yet.
            let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        }
        spawn::send_signal(self.pid, number)
    }

    /// For just after the exit. No other process can have its id while the group has a member.
    pub fn kill_survivors(&self) {
        let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
    }

    pub fn kill(&self) {
        // With `CAP_KILL`, signalling a child that has not been reaped cannot fail.
        let _ = self.signal(Signal::KILL.as_raw());
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

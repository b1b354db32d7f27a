//! Keeps each command from its start until the server has stored the end of its log.

mod log;
mod output;
mod stdin;

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use forkyard_protocol::agent::{Refusal, RefusalKind, Signal, Spawned, Stdin, StdinProgress};
use forkyard_protocol::log::{End, Frame, ProcessStatus};
use futures_util::Stream;
use tokio::io::{AsyncBufRead, AsyncReadExt};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use self::log::{LogBudget, LogBuffer};
use self::output::OutputPipes;
use self::stdin::StdinPipe;
use crate::process::{ChildProcess, Processes, ProgramSpec};
use crate::refusal::{Result, cannot, invalid, refuse};

/// The most commands that are running, or whose logs the server has yet to store.
const MAX_COMMANDS: usize = 8192;
/// How long after a command's exit its children may still add to its output, as `tee` or a filter does.
const LATE_OUTPUT_TIMEOUT: Duration = Duration::from_millis(750);

pub struct CommandLaunch {
    pub program: ProgramSpec,
    pub stdin: bool,
    pub ends_group: bool,
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub struct CommandTable {
    known: RefCell<HashMap<String, Rc<RunningCommand>>>,
    budget: LogBudget,
}

pub struct RunningCommand {
    child: ChildProcess,
    input: Option<StdinPipe>,
    log: LogBuffer,
    ends_group: bool,
}

impl CommandTable {
    pub async fn spawn(&self, id: String, request: CommandLaunch, processes: &Processes) -> Result<Spawned> {
        self.admit(&id)?;
        let CommandLaunch { program, stdin, ends_group, timeout } = request;
        let (input, child_input) = stdin.then(|| program.input_pipe()).transpose()?.unzip();
        let (stdout, child_stdout) = program.output_pipe()?;
        let (stderr, child_stderr) = program.output_pipe()?;
        let started = Instant::now();
        let child = processes.spawn(program, [child_input, Some(child_stdout), Some(child_stderr)]).await?;
        // Another request may have come in meanwhile.
        self.admit(&id)?;

        let pid = child.id();
        let command = Rc::new(RunningCommand {
            child,
            input: input.map(StdinPipe::new),
            log: LogBuffer::new(self.budget.clone()),
            ends_group,
        });
        self.known.borrow_mut().insert(id, Rc::clone(&command));
        let outputs = [
            OutputPipes::new(stdout, |bytes| Frame::Stdout(bytes)),
            OutputPipes::new(stderr, |bytes| Frame::Stderr(bytes)),
        ];
        spawn_local(async move {
            command.supervise(&outputs, started, timeout).await;
            drop(command);
            // Children that live on must neither block on their output nor die of `SIGPIPE`.
            tokio::join!(outputs[0].discard(), outputs[1].discard());
        });
        Ok(Spawned { pid })
    }

    fn admit(&self, id: &str) -> Result<()> {
        let known = self.known.borrow();
        if known.contains_key(id) {
            return Err(invalid(format_args!("the command {id} has already been started")));
        }
        if known.len() >= MAX_COMMANDS {
            return Err(refuse(
                RefusalKind::Exhausted,
                format_args!("the sandbox already has {MAX_COMMANDS} commands"),
            ));
        }
        Ok(())
    }

    pub fn find(&self, id: &str) -> Result<Rc<RunningCommand>> {
        self.known.borrow().get(id).cloned().ok_or_else(gone)
    }

    /// Streams a log from the first of `offsets`, and takes each of them as an acknowledgement.
    pub async fn follow<R: AsyncBufRead + Unpin + 'static>(
        self: &Rc<Self>,
        id: String,
        mut offsets: R,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<R>> {
        let log = self.find(&id)?.log.clone();
        let start =
            offsets.read_u64().await.map_err(|_| invalid("the request does not say where to start"))?;
        log.acknowledge(start)?;
        let chunks = log.read_from(start);

        // The last acknowledgement comes after the answer has ended, so they have a task of their own.
        let commands = Rc::clone(self);
        spawn_local(async move {
            while !log.is_stored() {
                if !offsets.read_u64().await.is_ok_and(|offset| log.acknowledge(offset).is_ok()) {
                    return;
                }
            }
            commands.known.borrow_mut().remove(&id);
        });
        Ok(chunks)
    }
}

impl RunningCommand {
    /// Logs the output until the process has exited and the pipes are closed or overdue, and then the end.
    async fn supervise(
        &self,
        [stdout, stderr]: &[OutputPipes; 2],
        started: Instant,
        timeout: Option<Duration>,
    ) {
        let mut overdue = false;
        let attend = async {
            let enforce = async {
                if let Some(timeout) = timeout {
                    sleep(timeout).await;
                    overdue = true;
                    self.child.kill();
                }
            };
            tokio::join!(stdout.relay(&self.log), stderr.relay(&self.log), enforce);
            pending().await
        };
        let exit = tokio::select! {
            biased;
            exit = self.child.exit() => exit,
            never = attend => never,
        };
        if self.ends_group {
            self.child.kill_survivors();
        }
        let close_input = async {
            if let Some(input) = &self.input {
                input.close().await;
            }
        };
        let finish = async |output: &OutputPipes| {
            if tokio::time::timeout(LATE_OUTPUT_TIMEOUT, output.relay(&self.log)).await.is_err() {
                output.drain(&self.log).await;
            }
        };
        tokio::join!(finish(stdout), finish(stderr), close_input);
        self.log.append(Frame::End(End {
            timed_out: overdue && matches!(exit.status, ProcessStatus::Signalled(_)),
            refused_forks: exit.refused_forks,
            ..exit.end(started)
        }));
    }

    pub fn mute(&self) {
        self.log.mute();
    }

    pub fn signal(&self, Signal { number }: Signal) -> Result<()> {
        if self.child.has_exited() {
            return Err(gone());
        }
        self.child
            .signal(number)
            .map_err(|error| cannot(RefusalKind::Invalid, format_args!("send signal {number}"), error))
    }

    pub async fn feed(&self, request: Stdin, bytes: impl AsyncBufRead + Unpin) -> Result<StdinProgress> {
        let feed = async {
            let unattached =
                || refuse(RefusalKind::StdinUnavailable, "the command was started without stdin");
            self.input.as_ref().ok_or_else(unattached)?.feed(request, bytes).await
        };
        tokio::select! {
            biased;
            _ = self.child.exit() => Err(gone()),
            progress = feed => progress,
        }
    }
}

fn gone() -> Refusal {
    refuse(RefusalKind::CommandGone, "the command is unknown or has exited")
}

//! The keeper's process: how it takes requests, and ends.
//!
//! It forks for every chore, and every request that changes anything or can wait, so a slow one holds up no other, and a child may
//! change its namespaces or fail halfway without harm.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use forkyard_linux::process::{self, Child, ForkOptions};
use forkyard_linux::signal;
use forkyard_protocol::datagram::{self, Datagram};
use forkyard_protocol::keeper::{FailureKind, Reply, Request};

use forkyard_protocol::storage::PoolKind;

use crate::error::{ErrorContext, Result, failure, other};
use crate::requests::{HandlerAnswer, RequestHandler};
use crate::server_root::Mirror;
use crate::wait;
use crate::workers::{Task, WorkerQueue, Workers};

/// How often the pools' free space is looked at.
const TICK: Duration = Duration::from_millis(100);
/// The same, and how often anything else is, while nothing can change but by a request.
const QUIET_TICK: Duration = Duration::from_secs(5);
/// How long to leave a pool alone after it failed to grow.
const GROWTH_RETRY: Duration = Duration::from_secs(5);

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// How long halted guests' roots gather, to be [unmounted](crate::unmounts) together.
const UNMOUNT_INTERVAL: Duration = Duration::from_secs(1);
const UNMOUNT: Task =
    Task { lane: WorkerQueue::Unmounts, timeout: Duration::from_secs(15 * 60), freezes: None };

pub struct Daemon {
    keeper: RequestHandler,
    control: OwnedFd,
    mirror: Mirror,
    /// Every child holds the writing end, so the reading end tells when all have finished.
    children: (PipeReader, PipeWriter),
    workers: Workers,
    /// The child that is growing or rebalancing a pool.
    growth: Option<Child>,
    next_tick: Instant,
    quiet_since: Instant,
    next_sweep: Instant,
    next_rebalance: Instant,
    /// It doubles each time, in case a rebalance does not help.
    rebalance_pause: Duration,
    next_unmount: Instant,
}

impl Daemon {
    pub fn new(keeper: RequestHandler, control: OwnedFd, mirror: Mirror) -> Result<Self> {
        let children = io::pipe().step("make a pipe")?;
        let now = Instant::now();
        Ok(Self {
            keeper,
            control,
            mirror,
            children,
            workers: Workers::default(),
            growth: None,
            next_tick: now,
            quiet_since: now,
            next_sweep: now,
            next_rebalance: now,
            rebalance_pause: GROWTH_RETRY,
            next_unmount: now,
        })
    }

    pub fn serve(mut self) -> Result<()> {
        signal::reap_automatically(true).step("ignore SIGCHLD")?;
        loop {
            let pause = self.look_around();
            if self.workers.wait_for(&self.control, pause).step("wait for a request")? {
                match datagram::receive(&self.control).map(|datagram| datagram.map(parse)) {
                    Ok(Some(Ok((Request::Release, reply)))) => return self.release(&reply),
                    Ok(Some(Ok((request, reply)))) => self.dispatch(request, &reply),
                    Ok(Some(Err(error))) => log_error(Err(error)),
                    Ok(None) => return Ok(()),
                    Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(()),
                    Err(error) if error.kind() == ErrorKind::InvalidData => {
                        log_error(Err(error).step("read a request"))
                    }
                    Err(error) => return Err(error).step("read a request"),
                }
            }
        }
    }

    /// Does whatever is due, and says how long it is until more is.
    fn look_around(&mut self) -> Duration {
        let now = Instant::now();
        if !self.is_quiet() {
            self.quiet_since = now;
        }
        // What the last sandbox has given back must be seen first.
        if self.next_tick > self.quiet_since + QUIET_TICK && now < self.next_tick + QUIET_TICK {
            return self.next_tick + QUIET_TICK - now;
        }
        if Instant::now() >= self.next_tick {
            self.next_tick = Instant::now() + TICK;
            log_error(self.run_maintenance());
        }
        self.keeper.sharing.get_mut().balance(log_error).min(TICK)
    }

    fn is_quiet(&self) -> bool {
        self.workers.is_empty()
            && !self.keeper.unmounts.are_waiting()
            && self.keeper.sharing.borrow().is_quiet()
    }

    fn dispatch(&mut self, request: Request, reply: &OwnedFd) {
        self.keeper.sharing.get_mut().note(&request);
        let task = Task::of(&request);
        if RequestHandler::is_instant(&request) {
            return answer(reply, self.keeper.handle(request));
        }
        if !self.workers.has_room(task.lane) {
            return answer(
                reply,
                Err(failure(FailureKind::NoRoom, "the keeper has too many requests under way")),
            );
        }
        match self.fork(|keeper| answer(reply, keeper.handle(request))) {
            Ok(worker) => self.workers.add(worker.pidfd, task),
            Err(error) => answer(reply, Err(error)),
        }
    }

    fn run_maintenance(&mut self) -> Result<()> {
        log_error(self.mirror.refresh());
        for task in self.workers.kill_overdue(Instant::now()).step("end a request")? {
            log_error(Err(other(format_args!("a request was given up after {} s", task.timeout.as_secs()))));
            log_error(task.freezes.map_or(Ok(()), |slot| self.keeper.thaw(slot)));
        }
        if Instant::now() >= self.next_unmount
            && self.workers.count(WorkerQueue::Unmounts) == 0
            && self.keeper.unmounts.are_waiting()
        {
            self.next_unmount = Instant::now() + UNMOUNT_INTERVAL;
            // It holds no lock, so the next keeper need not wait for it.
            let unmounts = &self.keeper.unmounts;
            let options = ForkOptions { keep_only: Some(&[unmounts.descriptor()]), ..ForkOptions::default() };
            let worker = process::fork(options, || log_error(unmounts.finish())).step("fork the keeper")?;
            self.workers.add(worker.pidfd, UNMOUNT);
        }
        let ended = |child: &Child| wait::is_ready(&child.pidfd, Duration::ZERO).unwrap_or(true);
        let needs = self.keeper.volumes.needs();
        let is_idle = self.growth.as_ref().is_none_or(ended);
        if is_idle && needs.growth {
            self.growth = Some(self.fork(|keeper| {
                if let Err(error) = keeper.volumes.grow() {
                    log_error(Err(error));
                    std::thread::sleep(GROWTH_RETRY);
                }
            })?);
        } else if is_idle && needs.rebalance && Instant::now() >= self.next_rebalance {
            self.rebalance_pause *= 2;
            self.next_rebalance = Instant::now() + self.rebalance_pause;
            let rebalance =
                |keeper: &RequestHandler| keeper.volumes.pool_of_kind(PoolKind::Disks).rebalance();
            self.growth = Some(self.fork(|keeper| log_error(rebalance(keeper)))?);
        }
        if Instant::now() >= self.next_sweep {
            self.next_sweep = Instant::now() + SWEEP_INTERVAL;
            self.fork(|keeper| log_error(keeper.volumes.sweep()))?;
        }
        Ok(())
    }

    fn fork(&self, work: impl FnOnce(&RequestHandler)) -> Result<Child> {
        let body = || {
            log_error(signal::reap_automatically(false).step("restore SIGCHLD"));
            work(&self.keeper);
        };
        // No child holds the control socket, so the server sees at once if the keeper dies.
        let options = ForkOptions { closed: Some(self.control.as_fd()), ..ForkOptions::default() };
        process::fork(options, body).step("fork the keeper")
    }

    fn release(self, reply: &OwnedFd) -> Result<()> {
        let (finished, running) = self.children;
        drop(running);
        let released =
            wait::ready(finished).step("wait for earlier requests").and_then(|()| self.keeper.release());
        answer(reply, released.map(|()| HandlerAnswer::from(Reply::Done)));
        Ok(())
    }
}

/// Splits a datagram into its request and the socket for the answer, where any fault is also sent.
fn parse(mut datagram: Datagram) -> Result<(Request, OwnedFd)> {
    let reply = datagram.descriptors.pop().ok_or_else(|| other("a request came with no reply socket"))?;
    match datagram.decode().step("decode a request") {
        Ok(request) => Ok((request, reply)),
        Err(error) => {
            answer(&reply, Err(error.clone()));
            Err(error)
        }
    }
}

fn answer(socket: &OwnedFd, result: Result<HandlerAnswer>) {
    let descriptors: Vec<_> = result.iter().flat_map(|answer| &answer.descriptors).map(AsFd::as_fd).collect();
    // A server that no longer listens finds out what happened by listing slots and volumes.
    let _ = datagram::send(socket, &result.as_ref().map(|answer| &answer.reply), &descriptors);
}

/// Logs an error that nobody is waiting for.
pub fn log_error(result: Result<()>) {
    if let Err(error) = result {
        // Standard error may be a pipe that died with the server.
        let _ = writeln!(io::stderr(), "forkyard-keeper: {error}");
    }
}

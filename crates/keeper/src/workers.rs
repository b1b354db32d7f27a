//! The processes that serve requests: how many there may be, and how long each may take.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{MAX_REQUESTS_AT_ONCE, Request};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

use crate::pidfd;

/// In each lane. A worker outlives its answer by a moment, so this is more than a sound server asks for.
const MAX_WORKERS: usize = 2 * MAX_REQUESTS_AT_ONCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerQueue {
    Urgent,
    Others,
    Unmounts,
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub lane: WorkerQueue,
    pub timeout: Duration,
    pub freezes: Option<Slot>,
}

impl Task {
    pub fn of(request: &Request) -> Self {
        let lane = if request.is_urgent() { WorkerQueue::Urgent } else { WorkerQueue::Others };
        Self { lane, timeout: request.timeout(), freezes: request.freezes() }
    }
}

struct RequestWorker {
    process: OwnedFd,
    task: Task,
    /// Absent once it has been killed. It keeps its place until the kernel lets it die.
    deadline: Option<Instant>,
}

#[derive(Default)]
pub struct Workers(Vec<RequestWorker>);

impl Workers {
    pub fn count(&self, lane: WorkerQueue) -> usize {
        self.0.iter().filter(|worker| worker.task.lane == lane).count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_room(&self, lane: WorkerQueue) -> bool {
        self.count(lane) < MAX_WORKERS
    }

    /// `process` is a pidfd.
    pub fn add(&mut self, process: OwnedFd, task: Task) {
        self.0.push(RequestWorker { process, task, deadline: Some(Instant::now() + task.timeout) });
    }

    /// Says whether `socket` has become readable, and forgets the workers that have ended.
    pub fn wait_for(&mut self, socket: impl AsFd, timeout: Duration) -> io::Result<bool> {
        let descriptors = self.0.iter().map(|worker| worker.process.as_fd()).chain([socket.as_fd()]);
        let mut polled: Vec<_> = descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        let timeout = timeout.try_into().map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&timeout)))?;
        let mut ready = polled.iter().map(|it| !it.revents().is_empty()).collect::<Vec<_>>().into_iter();
        self.0.retain(|_| ready.next() == Some(false));
        Ok(ready.next() == Some(true))
    }

    /// Kills the workers whose time is up, and gives their tasks.
    pub fn kill_overdue(&mut self, now: Instant) -> io::Result<Vec<Task>> {
        let mut killed = Vec::new();
        for worker in &mut self.0 {
            if worker.deadline.take_if(|deadline| *deadline <= now).is_some() {
                pidfd::signal(&worker.process, Signal::KILL)?;
                killed.push(worker.task);
            }
        }
        Ok(killed)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use rustix::process::Pid;

    use super::*;

    #[test]
    fn a_worker_is_killed_at_its_deadline_and_forgotten_once_it_has_gone() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let (mut workers, task) = (Workers::default(), Task::of(&Request::ListSlots));
        workers.add(pidfd::open(Pid::from_child(&child)).unwrap().unwrap(), task);
        assert!(workers.kill_overdue(Instant::now()).unwrap().is_empty());
        assert_eq!(workers.kill_overdue(Instant::now() + task.timeout).unwrap().len(), 1);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));

        let (silent, _open) = io::pipe().unwrap();
        assert_eq!(workers.count(WorkerQueue::Others), 1);
        assert!(!workers.wait_for(silent, Duration::ZERO).unwrap());
        assert_eq!(workers.count(WorkerQueue::Others), 0);
    }
}

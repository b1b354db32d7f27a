//! Waiting, always with a deadline.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

/// How long the kernel, or another keeper, may take over something that is sure to end.
pub const TIMEOUT: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Repeats `done` until it says so, for what the kernel offers no event for.
pub fn until(timeout: Duration, mut done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    let mut pause = FIRST_PAUSE;
    while !done()? {
        if Instant::now() > deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Ok(())
}

/// Whether a socket or pipe has something to read or has closed, or a pidfd's process has exited.
pub fn is_ready(descriptor: impl AsFd, timeout: Duration) -> io::Result<bool> {
    let timeout = timeout.try_into().map_err(io::Error::other)?;
    let poll = || rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout));
    Ok(rustix::io::retry_on_intr(poll)? > 0)
}

pub fn ready(descriptor: impl AsFd) -> io::Result<()> {
    if is_ready(descriptor, TIMEOUT)? { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
}

/// Locks `file` until it is closed, here and in every child that has inherited it.
pub fn lock(file: &File) -> io::Result<()> {
    until(TIMEOUT, || try_lock(file))
}

pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

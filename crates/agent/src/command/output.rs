//! Moves bytes from a command's stdout or stderr to its log, never faster than the log has room.
//!
//! No buffer is held while waiting, so a silent command costs almost no memory.

use std::io::{self, ErrorKind};

use forkyard_protocol::log::{Frame, MAX_PAYLOAD_BYTES};
use rustix::buffer::spare_capacity;
use tokio::net::unix::pipe::Receiver;

use super::log::Log;

pub struct Output {
    pipe: Receiver,
    frame: fn(&[u8]) -> Frame<'_>,
}

impl Output {
    pub fn new(pipe: Receiver, frame: fn(&[u8]) -> Frame<'_>) -> Self {
        Self { pipe, frame }
    }

    /// Logs all that comes, until the last writer closes the pipe. Cancelling it loses nothing.
    pub async fn relay(&self, log: &Log) {
        self.pump(async || log.room().await, |bytes| log.append((self.frame)(bytes))).await;
    }

    /// Drops all that comes, until the last writer closes the pipe.
    pub async fn discard(&self) {
        self.pump(async || MAX_PAYLOAD_BYTES, |_| ()).await;
    }

    /// Logs what the pipe holds now and no more, since a surviving child may write for ever.
    pub async fn drain(&self, log: &Log) {
        let held = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        let mut left = usize::try_from(held).unwrap_or(usize::MAX);
        while left > 0 {
            let bytes = self.read(log.room().await.min(left)).unwrap_or_default();
            if bytes.is_empty() {
                return;
            }
            log.append((self.frame)(&bytes));
            left = left.saturating_sub(bytes.len());
        }
    }

    async fn pump(&self, room: impl AsyncFn() -> usize, take: impl Fn(&[u8])) {
        while self.pipe.readable().await.is_ok() {
            let room = room().await;
            match self.pipe.try_io(|| self.read(room)) {
                Ok(bytes) if !bytes.is_empty() => take(&bytes),
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                _ => return,
            }
            // A pipe that is never empty would keep the one thread to itself.
            tokio::task::yield_now().await;
        }
    }

    fn read(&self, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(limit);
        rustix::io::read(&self.pipe, spare_capacity(&mut bytes))?;
        Ok(bytes)
    }
}

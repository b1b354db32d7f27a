//! Moves bytes from a command's stdout or stderr to its log, never faster than the log has room.
//!
//! No buffer is held while waiting, so a silent command costs almost no memory.
//!
//! Programs write a few kilobytes at a time, and each piece that is passed on wakes the server and its client.
//! So the pipe of a command that writes in bulk is widened, and left to fill for a moment whenever it runs dry.

use std::io::{self, ErrorKind};
use std::time::Duration;

use forkyard_protocol::log::{Frame, MAX_PAYLOAD_BYTES};
use rustix::buffer::spare_capacity;
use tokio::net::unix::pipe::Receiver;

use super::log::LogBuffer;

/// A pipe that has carried this much is widened to hold as much.
const BULK_BYTES: usize = 1024 * 1024;
/// More than a full log and the frames on their way into it.
const KEPT_HEAP_BYTES: i32 = 1024 * 1024;
const FILLING_TIME: Duration = Duration::from_millis(1);

pub struct OutputPipes {
    pipe: Receiver,
    frame: fn(&[u8]) -> Frame<'_>,
}

impl OutputPipes {
    pub fn new(pipe: Receiver, frame: fn(&[u8]) -> Frame<'_>) -> Self {
        Self { pipe, frame }
    }

    /// Logs all that comes, until the last writer closes the pipe. Cancelling it loses nothing.
    pub async fn relay(&self, log: &LogBuffer) {
        self.pump(async || log.room().await, |bytes| log.append((self.frame)(bytes))).await;
    }

    /// Drops all that comes, until the last writer closes the pipe.
    pub async fn discard(&self) {
        self.pump(async || MAX_PAYLOAD_BYTES, |_| ()).await;
    }

    /// Logs what the pipe holds now and no more, since a surviving child may write for ever.
    pub async fn drain(&self, log: &LogBuffer) {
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
        let (mut until_bulk, mut wide) = (BULK_BYTES, false);
        while self.pipe.readable().await.is_ok() {
            let room = room().await;
            let count = match self.pipe.try_io(|| self.read(room)) {
                Ok(bytes) if !bytes.is_empty() => {
                    take(&bytes);
                    bytes.len()
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                _ => return,
            };
            if (1..=count).contains(&until_bulk) {
                forkyard_linux::heap::keep_freed(KEPT_HEAP_BYTES);
                // The kernel refuses once the guest's pipes are too large together.
                wide = rustix::pipe::fcntl_setpipe_size(&self.pipe, BULK_BYTES).is_ok();
            }
            until_bulk = until_bulk.saturating_sub(count);
            if wide && count < room {
                tokio::time::sleep(FILLING_TIME).await;
            } else {
                // A pipe that is never empty would keep the one thread to itself.
                tokio::task::yield_now().await;
            }
        }
    }

    fn read(&self, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(limit);
        rustix::io::read(&self.pipe, spare_capacity(&mut bytes))?;
        Ok(bytes)
    }
}

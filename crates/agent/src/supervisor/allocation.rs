//! Making room for a large `fallocate`.
//!
//! The pool grows as it fills, so it refuses a request for more than it has free just then. This allocates the
//! same range in pieces, waiting for the pool in between. The caller's own call then finds nothing left to allocate.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use forkyard_linux::seccomp::notify::{Notification, NotifyListener, SupervisedCall};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::volumes::VolumeSensors;

const PIECE_BYTES: u64 = 64 << 20;
const BLOCK_BYTES: u64 = 512;
const GROWTH_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Serves one call at a time, on a thread that it starts for the first.
pub struct Allocator {
    worker: AllocationThread,
    queue: Option<mpsc::Sender<Notification>>,
}

#[derive(Clone)]
struct AllocationThread {
    listener: Arc<NotifyListener>,
    volumes: Arc<VolumeSensors>,
}

impl Allocator {
    pub fn new(listener: &Arc<NotifyListener>, volumes: &Arc<VolumeSensors>) -> Self {
        Self {
            worker: AllocationThread { listener: Arc::clone(listener), volumes: Arc::clone(volumes) },
            queue: None,
        }
    }

    /// Unless this fails, the call will be answered.
    pub fn take(&mut self, notification: Notification) -> io::Result<()> {
        let queue = match &mut self.queue {
            Some(queue) => queue,
            none => none.insert(self.worker.clone().start()?),
        };
        queue.send(notification).map_err(io::Error::other)
    }
}

impl AllocationThread {
    fn start(self) -> io::Result<mpsc::Sender<Notification>> {
        let (queue, notifications) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            for notification in notifications {
                // The kernel tells the caller of any failure, in its own words.
                let _ = self.allocate(&notification);
                self.listener.proceed(&notification);
            }
        })?;
        Ok(queue)
    }

    fn allocate(&self, notification: &Notification) -> io::Result<()> {
        let SupervisedCall::Fallocate { file, mode, offset, length } = notification.call else {
            return Ok(());
        };
        // Being the caller's own, it is open for writing only if the caller may write.
        let file = copy_descriptor(notification.thread, file)?;
        let held = file.metadata()?.blocks() * BLOCK_BYTES;
        let only_allocates = mode & !u64::from(FallocateFlags::KEEP_SIZE.bits()) == 0;
        if !only_allocates || length.saturating_sub(held) > self.volumes.space_of(&file)?.available {
            return Ok(());
        }
        let (mut start, end, mut progressed) = (offset, offset.saturating_add(length), Instant::now());
        while start < end && self.listener.is_waiting(notification) {
            let piece = PIECE_BYTES.min(end - start);
            match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, start, piece) {
                Ok(()) => (start, progressed) = (start + piece, Instant::now()),
                Err(Errno::DQUOT | Errno::NOSPC)
                    if progressed.elapsed() < GROWTH_TIMEOUT
                        && self.volumes.space_of(&file)?.available >= piece =>
                {
                    thread::sleep(RETRY_PAUSE);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn copy_descriptor(thread: u32, descriptor: RawFd) -> io::Result<File> {
    let status = fs::read(format!("/proc/{thread}/status"))?;
    let process =
        crate::procfs::status_numbers(&status, "Tgid").next().and_then(|id| Pid::from_raw(id.cast_signed()));
    let process = rustix::process::pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    Ok(rustix::process::pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())?.into())
}

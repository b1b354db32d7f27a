//! Unmounting guests' roots where nobody waits for it.
//!
//! Whoever lets go of an overlay last syncs the whole pool, with all that its neighbours have yet to write. So a
//! halt takes hold of the root before it kills, and leaves it in a socket's queue. One process empties the queue
//! from time to time, and lets go of many roots at once, so that they wait for the same writes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{iter, thread};

use forkyard_protocol::datagram;
use forkyard_protocol::engine::GUEST_ROOT;
use rustix::fs::{Mode, OFlags};

use crate::error::{ErrorContext, Result, Unless};
use crate::wait;

const MAX_THREADS: usize = 32;

pub struct Unmounts {
    sender: OwnedFd,
    receiver: OwnedFd,
}

impl Unmounts {
    pub fn new() -> Result<Self> {
        let make = || -> io::Result<Self> {
            let (sender, receiver) = datagram::pair()?;
            [&sender, &receiver].into_iter().try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
            Ok(Self { sender, receiver })
        };
        make().step("make the queue of unmounts")
    }

    /// Gives the root back if the queue is full.
    pub fn defer(&self, root: OwnedFd) -> Option<OwnedFd> {
        datagram::send(&self.sender, &(), &[root.as_fd()]).is_err().then_some(root)
    }

    pub fn are_waiting(&self) -> bool {
        wait::is_ready(&self.receiver, Duration::ZERO).unwrap_or(true)
    }

    /// All that [`Self::finish`] needs.
    pub fn descriptor(&self) -> RawFd {
        self.receiver.as_raw_fd()
    }

    pub fn finish(&self) -> Result<()> {
        // The queue also ends when the keeper has gone.
        let next = || {
            datagram::receive(&self.receiver).unless(ErrorKind::WouldBlock).map(Option::flatten).transpose()
        };
        let roots =
            Mutex::new(iter::from_fn(next).collect::<io::Result<Vec<_>>>().step("take a root to unmount")?);
        let take = || roots.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let (count, unmount_all) =
            (roots.lock().map_or(0, |roots| roots.len()), || iter::from_fn(take).for_each(drop));
        thread::scope(|scope| {
            // If a thread cannot be had, the others do its part.
            (1..count.min(MAX_THREADS))
                .for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, unmount_all)));
            unmount_all();
        });
        Ok(())
    }
}

/// The overlay that these processes of one slot run on, or that their jail holds.
pub fn hold_root(processes: impl IntoIterator<Item = i32>) -> Option<OwnedFd> {
    let mut places =
        processes.into_iter().flat_map(|pid| ["/", GUEST_ROOT].map(|root| format!("/proc/{pid}/root{root}")));
    places.find_map(|place| {
        let root =
            rustix::fs::open(place, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok()?;
        (rustix::fs::fstatfs(&root).ok()?.f_type == libc::OVERLAYFS_SUPER_MAGIC).then_some(root)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_emptied_although_its_keeper_has_gone() {
        let (mut unmounts, (reader, writer)) = (Unmounts::new().unwrap(), io::pipe().unwrap());
        assert!(unmounts.defer(writer.into()).is_none());
        unmounts.sender = datagram::pair().unwrap().0;
        unmounts.finish().unwrap();
        wait::ready(reader).unwrap();
    }
}

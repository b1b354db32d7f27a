//! Unmounting guests' roots where nobody waits for it.
//!
//! Whoever lets go of an overlay last syncs the whole pool, with all that its neighbours have yet to write. So a
//! halt takes hold of the root before it kills, and leaves it in a socket's queue. One process empties the queue
//! from time to time, and its first sync does most of the work of the rest.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use forkyard_protocol::datagram;
use forkyard_protocol::engine::GUEST_ROOT;
use rustix::fs::{Mode, OFlags};

use crate::error::{Result, Step, Unless};
use crate::wait;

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

    pub fn finish(&self) -> Result<()> {
        while datagram::receive(&self.receiver)
            .unless(ErrorKind::WouldBlock)
            .step("unmount a root")?
            .is_some()
        {}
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

//! Taking and freeing slots, and the sockets that agents listen on.
//!
//! A slot is taken while its cgroup exists. Its lock makes a launch and a halt take turns. Snapshots have
//! a lock of their own, so that no halt waits for one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{FailureKind, SlotUsage};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::cgroup::SlotGroup;
use crate::error::{ErrorContext, Result, Unless, after_undoing, failure};
use crate::{host, wait};

const DIRECTORY: &str = "slots";

pub fn prepare() -> Result<()> {
    host::ensure_directory(DIRECTORY, 0o700)
}

pub struct LockedSlot<'a> {
    pub group: SlotGroup<'a>,
    _lock: File,
}

impl<'a> LockedSlot<'a> {
    pub fn new(group: SlotGroup<'a>) -> Result<Self> {
        Ok(Self { group, _lock: lock(group.slot, "lock")? })
    }

    /// Takes the slot for `start`, and frees it again if that fails.
    pub fn occupy<T>(&self, start: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.group.take()?;
        start(self).map_err(|error| after_undoing(error, self.halt()))
    }

    /// The socket belongs to the keeper's network namespace, so the guest's lists do not show it.
    pub fn listen(&self) -> Result<UnixListener> {
        // A reboot leaves the file behind.
        self.remove_socket()?;
        UnixListener::bind(socket_path(self.group.slot)).step("bind the agent's socket")
    }

    pub fn halt(&self) -> Result<SlotUsage> {
        self.group.thaw_to_kill()?;
        self.group.kill()?;
        let usage = self.group.usage()?;
        self.remove_socket()?;
        self.group.remove()?;
        Ok(usage)
    }

    fn remove_socket(&self) -> Result<()> {
        let removed = fs::remove_file(socket_path(self.group.slot)).unless(ErrorKind::NotFound);
        removed.map(drop).step("remove the agent's socket")
    }
}

pub fn while_frozen<T>(group: SlotGroup<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _turn = lock(group.slot, "freeze.lock")?;
    group.while_frozen(work)
}

fn lock(slot: Slot, extension: &str) -> Result<File> {
    let lock = host::open_private(format!("{DIRECTORY}/{slot}.{extension}"))?;
    wait::lock(&lock).step(format_args!("lock slot {slot}"))?;
    Ok(lock)
}

pub fn connect(slot: Slot) -> Result<OwnedFd> {
    let dial = || {
        // An agent that has stopped accepting must not hold this process.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&stream, &SocketAddrUnix::new(socket_path(slot))?)?;
        rustix::io::ioctl_fionbio(&stream, false)?;
        Ok(stream)
    };
    match dial() {
        Err(Errno::NOENT | Errno::CONNREFUSED) => {
            Err(failure(FailureKind::Missing, format_args!("no agent is running in slot {slot}")))
        }
        dialled => dialled.step(format_args!("connect to the agent in slot {slot}")),
    }
}

/// Being relative, this always fits a socket's address and tells the agent nothing about the host.
fn socket_path(slot: Slot) -> String {
    format!("{DIRECTORY}/{slot}.socket")
}

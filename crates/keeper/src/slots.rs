//! Taking and freeing slots, and the sockets that agents listen on.
//!
//! A slot is taken while its cgroup exists. Its lock makes a launch and a halt take turns. Snapshots and
//! pauses have a lock of their own, so that no halt waits for one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;

use forkyard_protocol::keeper::{FailureKind, SlotUsage};
use forkyard_protocol::{Slot, datagram};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::cgroup::SlotGroup;
use crate::error::{ErrorContext, Result, Unless, after_undoing, failure};
use crate::{host, wait};

const DIRECTORY: &str = "slots";
const FREEZE_LOCK: &str = "freeze.lock";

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
        self.or_halt(start(self))
    }

    /// Frees the slot after a failure.
    pub fn or_halt<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| after_undoing(error, self.halt()))
    }

    /// The socket belongs to the keeper's network namespace, so the guest's lists do not show it.
    pub fn listen(&self) -> Result<UnixListener> {
        // A reboot leaves the files behind.
        self.remove_sockets()?;
        UnixListener::bind(socket_path(self.group.slot)).step("bind the agent's socket")
    }

    /// The socket on which a monitor [saves memory](forkyard_protocol::memory).
    pub fn listen_for_control(&self) -> Result<UnixListener> {
        UnixListener::bind(control_path(self.group.slot)).step("bind the monitor's socket")
    }

    /// Marks the slot as a standby's, with the socket on which that listens for its volumes.
    pub fn listen_as_standby(&self) -> Result<OwnedFd> {
        let bind = || {
            let socket = unix_socket(SocketType::SEQPACKET, SocketFlags::empty())?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(standby_path(self.group.slot))?)?;
            rustix::net::listen(&socket, 1).map(|()| socket)
        };
        bind().step("bind the standby's socket")
    }

    /// Connects to the slot's standby, if it has one that is usable, which is then a standby no longer.
    /// One that has died or does not `fit` is halted.
    pub fn claim_standby(&self, fits: impl FnOnce() -> bool) -> Result<Option<OwnedFd>> {
        let path = standby_path(self.group.slot);
        match dial(&path, SocketType::SEQPACKET) {
            Err(Errno::NOENT) => Ok(None),
            Ok(handover) if fits() => remove_socket(&path).map(|()| Some(handover)),
            _ => self.halt().map(|_| None),
        }
    }

    pub fn halt(&self) -> Result<SlotUsage> {
        self.group.thaw_to_kill()?;
        self.group.kill()?;
        let usage = self.group.usage()?;
        self.remove_sockets()?;
        self.group.remove()?;
        Ok(usage)
    }

    fn remove_sockets(&self) -> Result<()> {
        [socket_path, standby_path, control_path]
            .iter()
            .try_for_each(|path| remove_socket(&path(self.group.slot)))
    }
}

pub fn while_frozen<T>(group: SlotGroup<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _turn = lock(group.slot, FREEZE_LOCK)?;
    group.while_frozen(work)
}

pub fn pause(group: SlotGroup<'_>) -> Result<()> {
    let _turn = lock(group.slot, FREEZE_LOCK)?;
    group.pause()
}

/// Does nothing, and says so, while another request holds the slot still.
pub fn try_wake(group: SlotGroup<'_>) -> Result<bool> {
    let turn = open_lock(group.slot, FREEZE_LOCK)?;
    if !wait::try_lock(&turn).step(format_args!("lock slot {}", group.slot))? {
        return Ok(false);
    }
    group.thaw().and_then(|()| group.allow_swap(false)).map(|()| true)
}

pub fn swap_out(group: SlotGroup<'_>) -> Result<()> {
    let turn = lock(group.slot, FREEZE_LOCK)?;
    group.allow_swap(group.is_paused())?;
    drop(turn);
    group.swap_out()
}

fn open_lock(slot: Slot, extension: &str) -> Result<File> {
    host::open_private(format!("{DIRECTORY}/{slot}.{extension}"))
}

fn lock(slot: Slot, extension: &str) -> Result<File> {
    let lock = open_lock(slot, extension)?;
    wait::lock(&lock).step(format_args!("lock slot {slot}"))?;
    Ok(lock)
}

pub fn connect(slot: Slot) -> Result<OwnedFd> {
    connect_to(slot, &socket_path(slot))
}

/// Connects to the slot's monitor, and hands it `file`.
pub fn connect_for_control(slot: Slot, file: Option<&File>) -> Result<OwnedFd> {
    let stream = connect_to(slot, &control_path(slot))?;
    datagram::send_file(&stream, file.map(AsFd::as_fd)).step("reach the monitor")?;
    Ok(stream)
}

fn connect_to(slot: Slot, path: &str) -> Result<OwnedFd> {
    match dial(path, SocketType::STREAM) {
        Err(Errno::NOENT | Errno::CONNREFUSED) => {
            Err(failure(FailureKind::Missing, format_args!("no agent is running in slot {slot}")))
        }
        dialled => dialled.step(format_args!("connect to the agent in slot {slot}")),
    }
}

fn dial(path: &str, kind: SocketType) -> rustix::io::Result<OwnedFd> {
    // An agent that has stopped accepting must not hold this process.
    let socket = unix_socket(kind, SocketFlags::NONBLOCK)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    rustix::io::ioctl_fionbio(&socket, false).map(|()| socket)
}

fn unix_socket(kind: SocketType, flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    rustix::net::socket_with(AddressFamily::UNIX, kind, flags | SocketFlags::CLOEXEC, None)
}

fn remove_socket(path: &str) -> Result<()> {
    fs::remove_file(path).unless(ErrorKind::NotFound).map(drop).step("remove the agent's socket")
}

fn control_path(slot: Slot) -> String {
    format!("{DIRECTORY}/{slot}.control")
}

fn standby_path(slot: Slot) -> String {
    format!("{DIRECTORY}/{slot}.standby")
}

/// Being relative, this always fits a socket's address and tells the agent nothing about the host.
fn socket_path(slot: Slot) -> String {
    format!("{DIRECTORY}/{slot}.socket")
}

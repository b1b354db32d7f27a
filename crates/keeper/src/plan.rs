//! What is to be started in a slot.
//!
//! The keeper takes the slot, makes the socket and cleans up. Every process of the job stays in the
//! slot's cgroup, where the keeper can count and kill it.

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use forkyard_protocol::Slot;
use forkyard_protocol::agent::Invocation;
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::storage::DriveMount;

use crate::cgroup::SlotGroup;
use crate::engines::{Confinement, HostEngine};
use crate::error::Result;
use crate::ids::SlotIds;
use crate::network::Network;
use crate::pool::BtrfsPool;
use crate::seccomp::Profile;
use crate::views::Views;

pub struct LaunchPlan<'a> {
    pub slot: Slot,
    pub ids: SlotIds,
    /// Taken, and still empty.
    pub group: SlotGroup<'a>,
    pub limits: Limits,
    pub job: SlotJob<'a>,
}

pub enum SlotJob<'a> {
    /// A sandbox, with a link to the gateway.
    Serve {
        root: SandboxRoot<'a>,
        forecast: BorrowedFd<'a>,
        network: &'a Network,
        /// The agent's socket, and then any that the monitor has for itself.
        listeners: &'a [UnixListener],
        engine: &'a dyn HostEngine,
    },
    /// A tool that applies layers: the volume, over `image` if there is one, is its whole root, and a stream
    /// its input and output.
    Fill { invocation: Invocation, volume: PathBuf, image: Option<PathBuf>, stream: BorrowedFd<'a> },
    /// A tool that reads files as a sandbox would see them.
    Inspect { views: &'a Views, stream: BorrowedFd<'a> },
}

pub enum SandboxRoot<'a> {
    Files(&'a GuestFiles<'a>),
    /// It has none yet, and listens on this socket for what comes with them.
    Standby(BorrowedFd<'a>),
}

/// A disk over an image, and drives.
pub struct GuestFiles<'a> {
    pub image: PathBuf,
    pub disk: PathBuf,
    /// Called once, while the launch has nothing else to do.
    pub make_disk: &'a dyn Fn() -> Result<()>,
    pub drives: &'a [DriveMount],
    pub pool: &'a BtrfsPool,
    /// The most that any disk may hold, and what of that is left for this one.
    pub disk_size: u64,
    pub disk_quota: u64,
    /// Whether the guest is to come from saved memory.
    pub restores: bool,
}

impl GuestFiles<'_> {
    /// `usual` is the engine's.
    pub fn filter(&self, usual: Profile) -> Profile {
        if usual == Profile::Sandbox && self.drives.len() > 1 { Profile::SandboxWithoutClones } else { usual }
    }
}

impl LaunchPlan<'_> {
    /// A tool and a standby have none.
    pub fn files(&self) -> Option<&GuestFiles<'_>> {
        if let SlotJob::Serve { root: SandboxRoot::Files(files), .. } = self.job { Some(files) } else { None }
    }

    /// A tool has none.
    pub fn engine(&self) -> Option<&dyn HostEngine> {
        if let SlotJob::Serve { engine, .. } = self.job { Some(engine) } else { None }
    }

    pub fn confinement(&self) -> Confinement {
        self.engine().map_or(Confinement::TOOL, HostEngine::confinement)
    }

    pub fn filter(&self) -> Profile {
        let usual = self.confinement().filter;
        self.files().map_or(usual, |files| files.filter(usual))
    }
}

//! What is to be started in a slot.
//!
//! The keeper takes the slot, makes the socket and cleans up. Every process of the job stays in the
//! slot's cgroup, where the keeper can count and kill it.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use forkyard_protocol::Slot;
use forkyard_protocol::agent::Invocation;
use forkyard_protocol::engine::{Accelerator, Machine};
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::storage::Mount;

use crate::cgroup::SlotGroup;
use crate::engines::Kit;
use crate::error::Result;
use crate::ids::SlotIds;
use crate::network::Network;
use crate::pool::Pool;
use crate::seccomp::Profile;
use crate::views::Views;

pub struct Plan<'a> {
    pub slot: Slot,
    pub ids: SlotIds,
    /// Taken, and still empty.
    pub group: SlotGroup<'a>,
    pub limits: Limits,
    pub job: Job<'a>,
}

pub enum Job<'a> {
    /// A sandbox: a disk over an image, with a link to the gateway.
    Serve {
        image: PathBuf,
        disk: PathBuf,
        /// Called once, while the launch has nothing else to do.
        make_disk: &'a dyn Fn() -> Result<()>,
        mounts: &'a [Mount],
        storage: Storage<'a>,
        network: &'a Network,
        listener: BorrowedFd<'a>,
        /// The engine that gives it a kernel of its own. The container is then that engine's jail.
        kit: Option<&'a Kit>,
    },
    /// A tool that applies layers: the volume, over `image` if there is one, is its whole root, and a stream
    /// its input and output.
    Fill { invocation: Invocation, volume: PathBuf, image: Option<PathBuf>, stream: BorrowedFd<'a> },
    /// A tool that reads files as a sandbox would see them.
    Inspect { views: &'a Views, stream: BorrowedFd<'a> },
}

/// What tells a sandbox how much room it has.
pub struct Storage<'a> {
    pub pool: &'a Pool,
    /// The most that any disk may hold, and what of that is left for this one.
    pub disk_size: u64,
    pub disk_quota: u64,
    pub forecast: BorrowedFd<'a>,
}

impl Plan<'_> {
    pub fn kit(&self) -> Option<&Kit> {
        if let Job::Serve { kit, .. } = self.job { kit } else { None }
    }

    /// The accelerator, if the job is a virtual machine.
    pub fn accelerator(&self) -> Option<Accelerator> {
        if let Machine::Microvm { accelerator, .. } = self.kit()?.machine { Some(accelerator) } else { None }
    }

    pub fn profile(&self) -> Profile {
        match self.job {
            _ if self.confines_itself() => Profile::Gvisor,
            Job::Serve { mounts: [_, _, ..], .. } => Profile::SandboxWithoutClones,
            Job::Serve { .. } => Profile::Sandbox,
            Job::Fill { .. } | Job::Inspect { .. } => Profile::Tool,
        }
    }

    pub fn confines_itself(&self) -> bool {
        self.kit().is_some_and(Kit::confines_itself)
    }
}

//! The seam between the keeper and a way of isolating guests.
//!
//! The keeper takes the slot, makes the socket and cleans up. An engine only starts the agent, with
//! all of its processes in the slot's cgroup, where the keeper can count and kill them.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use forkyard_protocol::Slot;

use forkyard_protocol::keeper::Limits;
use forkyard_protocol::storage::Mount;

use crate::cgroup::SlotGroup;
use crate::error::Result;
use crate::ids::SlotIds;
use crate::network::Network;
use crate::views::Views;

pub trait Engine {
    /// Returns once the agent's executable is running. After a failure the caller halts the slot.
    ///
    /// The calling process may be left in the guest's network namespace.
    fn start(&self, plan: &Plan<'_>) -> Result<()>;
}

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
        mounts: &'a [Mount],
        network: &'a Network,
        listener: BorrowedFd<'a>,
    },
    /// The tool that unpacks a layer: the image is its whole root, and a stream its input and output.
    Unpack { image: PathBuf, stream: BorrowedFd<'a> },
    /// A tool that reads files as a sandbox would see them.
    Inspect { views: &'a Views, stream: BorrowedFd<'a> },
}

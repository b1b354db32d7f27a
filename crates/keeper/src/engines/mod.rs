//! The engines. Each is one implementation of [`HostEngine`], and only [`Engines::open`] tells them apart.
//!
//! Those that give a sandbox a kernel of its own have a *kit* of programs. It is looked for at each launch,
//! so installing or replacing one needs no restart.

mod container;
mod gvisor;
mod jail;
mod kit;
mod microvm;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use forkyard_protocol::Slot;
use forkyard_protocol::agent::{CgroupLayout, Invocation};
use forkyard_protocol::engine::{Accelerator, Kernel, SavedKit};
use forkyard_protocol::keeper::{FailureKind, Limits};
use forkyard_protocol::sensors::Sensors;
use forkyard_protocol::storage::DriveMount;
use serde::{Deserialize, Serialize};

use self::container::ContainerEngine;
use self::gvisor::GvisorEngine;
pub use self::gvisor::host_limits as gvisor_host_limits;
use self::kit::CheckedKit;
use self::microvm::MicrovmEngine;
use crate::cgroup::SlotPlace;
use crate::error::{Result, failure};
use crate::network::Network;
use crate::seccomp::Profile;

/// How the host confines a slot's PID 1.
pub struct Confinement {
    pub apparmor_profile: &'static str,
    pub filter: Profile,
    pub keeps_capabilities: bool,
    /// Whether its own root, and not the host, owns its network namespace.
    pub owns_network: bool,
    /// How many it may make.
    pub user_namespaces: u32,
    /// In [`SlotPlace::Agent`] it is the agent, and is given `work` for its commands.
    pub place: SlotPlace,
    /// Whether it may read its own executable, which also lets its root trace it.
    pub reads_itself: bool,
}

impl Confinement {
    /// Of an agent that runs on the host's kernel.
    const AGENT: Self = Self {
        apparmor_profile: "forkyard-guest",
        filter: Profile::Sandbox,
        keeps_capabilities: false,
        owns_network: false,
        user_namespaces: 0,
        place: SlotPlace::Agent,
        reads_itself: false,
    };
    /// A monitor hands its executable to its guest, which makes any leaves in a kernel of its own.
    const MONITOR: Self = Self { place: SlotPlace::Work, reads_itself: true, ..Self::AGENT };
    pub const TOOL: Self = Self { filter: Profile::Tool, ..Self::AGENT };
}

/// Fills a new, empty layer that has only `/etc`.
pub type FillUnderlay = fn(&OwnedFd) -> Result<()>;

/// What a sandbox's PID 1 may have to be told.
pub struct StartFacts<'a> {
    pub slot: Slot,
    pub limits: Limits,
    pub drives: &'a [DriveMount],
    pub cgroups: CgroupLayout,
    pub sensors: Sensors,
    pub restores: bool,
}

/// An engine's part in a launch, in the order of the launch's steps.
///
/// PID 1 inherits, after its sockets, the descriptors for its cgroups, its disk and its network.
pub trait HostEngine {
    fn confinement(&self) -> Confinement;

    /// What the host allows the slot: the guest's limits, and what the engine itself takes.
    fn host_limits(&self, guest: Limits) -> Limits;

    /// Whether PID 1 has a second socket, on which it [saves memory](forkyard_protocol::memory).
    fn saves_memory(&self) -> bool {
        false
    }

    /// Moves the caller into the network namespace that PID 1 is to have, and links the guest to the gateway.
    /// `owned` is the namespace of an engine that [owns its network](Confinement::owns_network).
    fn connect(&self, network: &Network, slot: Slot, owned: Option<BorrowedFd<'_>>) -> Result<Vec<OwnedFd>>;

    /// What the engine needs among the guest's files, if anything.
    fn underlay(&self) -> Option<FillUnderlay>;

    /// Opens what the engine keeps on the disk, which is mounted by then, beside the guest's files.
    fn open_disk_files(&self) -> Result<Vec<OwnedFd>> {
        Ok(Vec::new())
    }

    /// Makes PID 1's root from the mount `guest`, and says where in it the guest's is.
    fn build_root(&self, guest: OwnedFd) -> Result<(OwnedFd, &'static str)>;

    /// Runs in PID 1, once it has entered its root and its network.
    fn finish_network(&self) -> Result<()> {
        Ok(())
    }

    fn invocation(&self, facts: StartFacts<'_>) -> Invocation;

    /// What `forkyard doctor` says of it.
    fn diagnose(&self) -> Result<String>;
}

/// What the operator chose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engines {
    /// Absolute, with one directory for each kit.
    pub directory: PathBuf,
    /// There is no default, so nothing opens `/dev/kvm` unless it was asked to.
    pub accelerator: Option<Accelerator>,
    pub saved_kit: SavedKit,
}

impl Engines {
    /// Fails unless the engine is ready for use.
    pub(crate) fn open(&self, kernel: Option<Kernel>) -> Result<Box<dyn HostEngine>> {
        let Some(kernel) = kernel else { return Ok(Box::new(ContainerEngine)) };
        let kit = self.find_kit(kernel)?;
        Ok(match kernel {
            Kernel::Gvisor => Box::new(GvisorEngine::new(kit, self.saved_kit)),
            Kernel::Microvm => Box::new(MicrovmEngine::new(kit, self.accelerator)?),
        })
    }

    /// A host needs no engine but `container`, so one that is not set up is only noted.
    pub(crate) fn diagnose(&self, kernel: Kernel) -> Result<String> {
        let absence = match self.open(Some(kernel)) {
            Ok(engine) => return engine.diagnose(),
            Err(absence) => absence,
        };
        let kit = self.directory.join(kernel.to_string());
        kit.is_dir().then(|| CheckedKit::open(&kit)).transpose()?;
        Ok(format!("optional: {absence}"))
    }

    fn find_kit(&self, kernel: Kernel) -> Result<PathBuf> {
        let kit = self.directory.join(kernel.to_string());
        if !kit.is_dir() {
            let message = format_args!(
                "`{kernel}` is not installed; on the server, run `forkyard engine install {kernel}`"
            );
            return Err(failure(FailureKind::NoEngine, message));
        }
        CheckedKit::open(&kit).map_err(|error| failure(FailureKind::NoEngine, error))?;
        Ok(kit)
    }
}

//! Finding the kits: the programs of the engines that give a sandbox a kernel of its own.
//!
//! They are looked for at each launch, so installing or replacing one needs no restart.

use std::path::PathBuf;

use forkyard_protocol::Slot;
use forkyard_protocol::engine::{ALLOW_SUID, Accelerator, Kernel, Machine, Setuid};
use forkyard_protocol::keeper::{FailureKind, Limits};
use forkyard_protocol::vm;

use crate::error::{Result, failure};
use crate::host::MIB;
use crate::kit_owner::CheckedKit;

/// What the operator chose.
#[derive(Clone, Debug)]
pub struct Engines {
    /// Absolute, with one directory for each kit.
    pub directory: PathBuf,
    /// There is no default, so nothing opens `/dev/kvm` unless it was asked to.
    pub accelerator: Option<Accelerator>,
}

pub struct Kit {
    pub root: PathBuf,
    pub machine: Machine,
}

impl Engines {
    /// The kit's directory, if the engine is ready for use.
    pub(crate) fn find(&self, kernel: Kernel) -> Result<PathBuf> {
        let root = self.directory.join(kernel.to_string());
        if !root.is_dir() {
            let message = format_args!(
                "`{kernel}` is not installed; on the server, run `forkyard engine install {kernel}`"
            );
            return Err(failure(FailureKind::NoEngine, message));
        }
        CheckedKit::open(&root).map_err(|error| failure(FailureKind::NoEngine, error))?;
        if kernel == Kernel::Microvm {
            self.accelerator()?;
        }
        Ok(root)
    }

    pub(crate) fn kit(&self, kernel: Kernel, slot: Slot, limits: Limits) -> Result<Kit> {
        let root = self.find(kernel)?;
        let machine = match kernel {
            Kernel::Gvisor if root.join(ALLOW_SUID).exists() => {
                Machine::Gvisor { limits, setuid: Setuid::Kernel }
            }
            Kernel::Gvisor => Machine::Gvisor { limits, setuid: Setuid::Agent },
            Kernel::Microvm => Machine::Microvm { limits, slot, accelerator: self.accelerator()? },
        };
        Ok(Kit { root, machine })
    }

    fn accelerator(&self) -> Result<Accelerator> {
        let message =
            "`microvm` has no accelerator; start the server with `--microvm-accelerator kvm` or `tcg`";
        self.accelerator.ok_or_else(|| failure(FailureKind::NoEngine, message))
    }
}

impl Kit {
    /// Whether it is `runsc`, which makes namespaces and takes over the link to confine its own kernel.
    pub fn confines_itself(&self) -> bool {
        matches!(self.machine, Machine::Gvisor { .. })
    }

    /// What the host allows the jail: the guest's limits, and what the engine itself takes.
    pub fn limits(&self) -> Limits {
        match self.machine {
            // Each of the guest's processes is a few threads on the host. The memory is for gVisor itself, its
            // page tables, and what a guest can take before its agent has ended the largest process.
            Machine::Gvisor { limits, .. } => Limits {
                memory_bytes: limits.memory_bytes.saturating_add(320 * MIB + limits.memory_bytes / 32),
                processes: limits.processes.saturating_mul(4).saturating_add(256),
                ..limits
            },
            // The machine's memory cannot be reclaimed. The rest is for translated code and open files.
            Machine::Microvm { limits, .. } => Limits {
                memory_bytes: vm::memory_bytes(limits).saturating_add(512 * MIB),
                processes: limits.vcpus.saturating_add(256),
                ..limits
            },
        }
    }
}

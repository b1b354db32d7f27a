//! The engines that give a sandbox a kernel of its own, each of which runs under a *monitor*.
//!
//! ```text
//! server ──socket──▶ monitor ──line──▶ agent
//!                    └─ runsc, or QEMU and virtiofsd ─┘
//! ```
//!
//! The monitor is PID 1 of a jail, whose root holds the engine's *kit* of programs and the sandbox's files.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Slot;
use crate::limits::Limits;

/// Where a jail has the sandbox's root, with its drives mounted beneath.
pub const GUEST_ROOT: &str = "/guest";
/// The flag without which `runsc` ignores setuid bits. A kit whose release has it holds a file of this name.
pub const ALLOW_SUID: &str = "allow-suid";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    Gvisor,
    Microvm,
}

/// The engine's name, which is also its kit's.
impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    /// QEMU's software emulation.
    Tcg,
}

/// What a monitor is to run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum MonitorSpec {
    /// With `restore` it waits for [saved memory](crate::memory), and starts no new guest.
    Gvisor {
        limits: Limits,
        setuid: Setuid,
        restore: Option<SavedKit>,
    },
    Microvm {
        limits: Limits,
        slot: Slot,
        accelerator: Accelerator,
    },
}

/// Who gives a setuid program its ids under gVisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setuid {
    /// The kit has [`ALLOW_SUID`].
    Kernel,
    Agent,
}

/// What the init of a virtual machine is told.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VmInit {
    pub slot: Slot,
    /// For the commands. The guest's own kernel enforces them.
    pub limits: Limits,
    /// How many files virtiofsd can hold open.
    pub open_files: u64,
}

/// What to do with memory that was saved under another gVisor than the one that is installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SavedKit {
    /// Run the copy that was saved with it.
    Run,
    Refuse,
}

//! What the server and the keeper tell each other about the kernel's resources, which projects share.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Stands for a project. The low 48 bits name its account in the disks' pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tenant(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    /// In bytes.
    Memory,
    ProcessIds,
    Terminals,
}

/// Why the keeper ended a sandbox: the host was short of a resource, and its project held the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub resource: Resource,
    pub held_by_project: u64,
    pub held_by_sandbox: u64,
}

impl Resource {
    /// An amount of it, in words.
    pub fn amount(self, amount: u64) -> String {
        match self {
            Self::Memory => format!("{} MiB", amount >> 20),
            Self::ProcessIds | Self::Terminals => amount.to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Memory => "memory",
            Self::ProcessIds => "process ids",
            Self::Terminals => "terminals",
        })
    }
}

/// How the host's memory stands, or that of the tightest cgroup above the keeper.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HostMemory {
    pub total_bytes: u64,
    /// Without what is kept for the server, the keeper and the host.
    pub free_bytes: u64,
}

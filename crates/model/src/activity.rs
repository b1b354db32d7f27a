//! What a session is doing, and what it has used.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// As the guest reports it. In `user` and `command`, `\xNN` stands for a byte that is unsafe to show.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub user: String,
    pub state: ProcessState,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    /// The first 256 bytes of its arguments.
    pub command: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProcessState {
    Running,
    Sleeping,
    Stopped,
    Zombie,
}

impl std::fmt::Display for ProcessState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProcessList {
    /// Those with the most memory first.
    pub processes: Vec<Process>,
    /// There are more than fit in 64 KiB.
    pub truncated: bool,
}

/// Measured by the host. `cpuMs` and the network's bytes are totals so far.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageSample {
    pub at: u64,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    /// What this session has added to its disk.
    pub disk_bytes: u64,
    pub ingress_bytes: u64,
    pub egress_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageHistory {
    /// Oldest first. While the session runs, the last is taken for this request.
    pub samples: Vec<UsageSample>,
}

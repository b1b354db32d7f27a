//! A sandbox's size.

use serde::{Deserialize, Serialize};

/// Ceilings for a sandbox's commands. The agent has a small allowance on top.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub vcpus: u32,
    pub memory_bytes: u64,
    /// Processes and threads together.
    pub processes: u32,
}

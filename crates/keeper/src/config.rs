//! What a keeper is started with.

use std::path::PathBuf;

use crate::ceilings::Ceilings;
use crate::engines::Engines;

pub struct KeeperConfig {
    pub data_dir: PathBuf,
    /// The bytes that the pools leave free on the host's filesystem.
    pub host_reserve: u64,
    pub engines: Engines,
    pub ceilings: Ceilings,
    /// The agent's static executable.
    pub agent: &'static [u8],
}

impl std::fmt::Debug for KeeperConfig {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("KeeperConfig").field("data_dir", &self.data_dir).finish_non_exhaustive()
    }
}

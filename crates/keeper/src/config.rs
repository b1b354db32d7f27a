//! What a keeper is started with.

use serde::{Deserialize, Serialize};

use crate::ceilings::Ceilings;
use crate::engines::Engines;

#[derive(Debug, Serialize, Deserialize)]
pub struct KeeperConfig {
    /// The bytes that the pools leave free on the host's filesystem.
    pub host_reserve: u64,
    pub engines: Engines,
    pub ceilings: Ceilings,
}

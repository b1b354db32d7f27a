//! The files in which a server keeps all guests' data, and the disk that they are on.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShrinkReply {
    /// What went back to the host.
    pub returned_bytes: u64,
    pub pool: PoolStatus,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// Sandboxes' disks, snapshots and drives.
    pub disks: Space,
    pub images: Space,
    /// The filesystem of the data directory.
    pub host: Space,
    /// The pools do not grow into this much of the host's free space.
    pub host_reserve_bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Space {
    pub size_bytes: u64,
    pub free_bytes: u64,
}

/// A volume that start-up found in a pool, and that no record names and no crash explains.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetAsideVolume {
    pub id: String,
    /// `image`, `disk`, `snapshot`, `drive` or `version`.
    pub kind: String,
    /// Some of this may be shared with other volumes.
    pub size_bytes: u64,
}

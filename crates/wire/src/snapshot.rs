//! Snapshots: kept copies of a sandbox's files.

use forkyard_model::{CreationMethod, Pagination, SessionId, SnapshotId, SnapshotOrigin};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::Session;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: SnapshotId,
    pub source_session_id: SessionId,
    /// The snapshot that its session started from.
    pub parent_id: Option<SnapshotId>,
    pub status: SnapshotStatus,
    pub creation_method: CreationMethod,
    /// Ours: what it was taken for.
    pub origin: SnapshotOrigin,
    /// Ours: present, and true, if its disk was found after the host went down. Its last writes may be missing.
    pub recovered: Option<bool>,
    /// Ours: present, and true, while it can only be read and forked.
    pub held: Option<bool>,
    /// Ours: in a cluster, whether it is in the bucket and so would outlast its node.
    pub safe: Option<bool>,
    pub region: String,
    /// An upper estimate of what it adds to its image.
    pub size_bytes: u64,
    /// Ours: present if it keeps processes and memory, which take this much more.
    pub memory_bytes: Option<u64>,
    pub created_at: u64,
    pub updated_at: u64,
    pub last_used_at: u64,
    /// Absent if it never expires.
    pub expires_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SnapshotStatus {
    Created,
    Deleted,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotRequest {
    /// Its lifetime since it was last used; 0 for no end.
    pub expiration: Option<u64>,
    /// Keep the processes and their memory too. Only `gvisor` can.
    #[serde(rename = "__memory")]
    pub memory: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotReply {
    pub snapshot: Snapshot,
    /// Only when the request took the snapshot.
    pub session: Option<Session>,
}

impl From<Snapshot> for SnapshotReply {
    fn from(snapshot: Snapshot) -> Self {
        Self { snapshot, session: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotList {
    pub snapshots: Vec<Snapshot>,
    pub pagination: Pagination,
}

#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct TreeQuery {
    /// Where the walk starts: towards ancestors if `sortOrder` is `desc`, else towards descendants.
    pub snapshot_id: SnapshotId,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotNode {
    pub snapshot: Snapshot,
    pub siblings: Vec<Snapshot>,
    /// The siblings and itself, with `+` appended if some were left out.
    pub count: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotTree {
    /// Nearest first, without the anchor.
    pub snapshots: Vec<SnapshotNode>,
    pub anchor: SnapshotNode,
    /// `next` is the `snapshotId` that continues the walk.
    pub pagination: Pagination,
}

//! Sessions: the boots of a sandbox.

use forkyard_model::{
    Engine, NetworkPolicy, NetworkTransfer, NodeId, Pagination, ProjectId, SessionId, SessionStatus,
    SnapshotId, StopReason,
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub id: SessionId,
    pub project_id: ProjectId,
    pub source_sandbox_name: String,
    pub source_snapshot_id: Option<SnapshotId>,
    pub status: SessionStatus,
    pub stop_reason: Option<StopReason>,
    /// Ours: present while it is paused. Its status stays `running`.
    pub paused_at: Option<u64>,
    /// Ours: present, and true, if it began with the processes in its source snapshot's memory.
    pub restored: Option<bool>,
    pub engine: Engine,
    /// Ours: in a cluster, the node that runs it or ran it.
    pub node_id: Option<NodeId>,
    pub vcpus: u32,
    /// In MiB.
    pub memory: u64,
    pub region: String,
    pub runtime: String,
    pub cwd: String,
    pub interactive_port: u16,
    pub network_policy: Option<NetworkPolicy>,
    /// Counted from `startedAt`, extensions included.
    pub timeout: u64,
    pub requested_at: u64,
    pub created_at: u64,
    pub started_at: u64,
    pub updated_at: u64,
    pub requested_stop_at: Option<u64>,
    pub stopped_at: Option<u64>,
    pub snapshotted_at: Option<u64>,
    pub duration: Option<u64>,
    pub active_cpu_duration_ms: Option<u64>,
    pub network_transfer: Option<NetworkTransfer>,
}

/// The address of one of the sandbox's ports.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Route {
    pub url: String,
    pub subdomain: String,
    pub port: u16,
    /// Ours: present, and true, if only a link opens it.
    pub private: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionReply {
    pub session: Session,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionList {
    pub sessions: Vec<Session>,
    pub pagination: Pagination,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StopRequest {
    /// Keep the processes and their memory for the next session. Only `gvisor` can.
    #[serde(rename = "__memory")]
    pub memory: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendRequest {
    /// At least 1,000.
    pub duration: u64,
}

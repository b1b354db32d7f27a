//! Sandboxes: the named records of a project.

use std::collections::BTreeMap;

use forkyard_model::check::require;
use forkyard_model::{
    ApiError, Engine, KeepLastSnapshots, Mount, NetworkPolicy, Pagination, SandboxFilter, SandboxSort,
    SandboxStatus, SessionId, SnapshotId,
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::{Route, Session, Snapshot};

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub name: String,
    pub status: SandboxStatus,
    /// The latest session, even once it has stopped.
    pub current_session_id: SessionId,
    pub current_snapshot_id: Option<SnapshotId>,
    pub persistent: bool,
    /// Ours: present, and true, while it can only be read and forked.
    pub held: Option<bool>,
    /// Ours: the name of the sandbox that it is a fork of. If that was deleted, a newer one may have the name.
    pub forked_from: Option<String>,
    /// Ours: present while it is paused. Its status stays `running`.
    pub paused_at: Option<u64>,
    /// Ours: present if it is paused once nothing has used it for this long.
    pub idle_pause: Option<u64>,
    /// Ours: the names of its services.
    pub services: Option<Vec<String>>,
    /// Ours: present, and true, if a visitor of one of its previews resumes it.
    pub wake: Option<bool>,
    pub engine: Engine,
    pub vcpus: u32,
    /// In MiB.
    pub memory: u64,
    pub runtime: Option<String>,
    pub image: Option<String>,
    pub cwd: String,
    pub timeout: u64,
    pub tags: Option<BTreeMap<String, String>>,
    pub mounts: Option<BTreeMap<String, Mount>>,
    pub region: String,
    pub failover_regions: Option<Vec<String>>,
    pub network_policy: Option<NetworkPolicy>,
    /// Ours: the names of the project's secrets that it uses.
    pub secrets: Option<Vec<String>>,
    pub snapshot_expiration: Option<u64>,
    pub keep_last_snapshots: Option<KeepLastSnapshots>,
    pub expiry_notification_lead_time: Option<u64>,
    pub created_at: u64,
    pub updated_at: u64,
    pub status_updated_at: u64,
    /// The running session's deadline.
    pub expires_at: Option<u64>,
    pub total_ingress_bytes: u64,
    pub total_egress_bytes: u64,
    pub total_active_cpu_duration_ms: u64,
    pub total_duration_ms: u64,
}

impl Sandbox {
    /// Its status in one word for a person, who also wants to know of a hold or a pause.
    pub fn condition(&self) -> &'static str {
        match self.status {
            _ if self.held == Some(true) => "held",
            _ if self.paused_at.is_some() => "paused",
            SandboxStatus::Running => "running",
            SandboxStatus::Stopping => "stopping",
            SandboxStatus::Stopped => "stopped",
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SandboxReply {
    pub sandbox: Sandbox,
    pub session: Session,
    pub routes: Vec<Route>,
    /// Whether this request started the session. Only when getting a sandbox.
    pub resumed: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SandboxList {
    pub sandboxes: Vec<Sandbox>,
    pub pagination: Pagination,
}

#[derive(Clone, Copy, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResumeQuery {
    /// Start a new session unless one is running, and wake one that is paused.
    #[serde(default)]
    pub resume: bool,
    /// Ours: false resumes from the snapshot's files alone, though it has memory.
    #[serde(rename = "__memory")]
    pub memory: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Also delete its snapshots, but for those that another sandbox would resume from.
    #[serde(default)]
    pub delete_orphan_snapshots: bool,
}

#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct SandboxQuery {
    #[serde(default)]
    #[param(inline)]
    pub sort_by: SandboxSort,
    /// Needs `sortBy=name`.
    pub name_prefix: Option<String>,
    /// One `key:value`.
    pub tags: Option<String>,
    /// Needs `sortBy=createdAt`.
    #[param(inline)]
    pub status: Option<SandboxStatus>,
    /// Ours: only this sandbox and those that forks relate it to, however distantly.
    pub family_of: Option<String>,
}

impl SandboxQuery {
    pub fn into_filter(self) -> Result<SandboxFilter, ApiError> {
        let Self { sort_by, name_prefix, tags, status, family_of } = self;
        require(name_prefix.is_none() || sort_by == SandboxSort::Name, "namePrefix", "it needs sortBy=name")?;
        require(
            status.is_none() || sort_by == SandboxSort::CreatedAt,
            "status",
            "it needs sortBy=createdAt",
        )?;
        let tag = tags.as_deref().and_then(|tags| tags.split_once(':'));
        require(tags.is_none() || tag.is_some(), "tags", "write it as key:value")?;
        let tag = tag.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Ok(SandboxFilter { sort_by, name_prefix, tag, status, family_of })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StopReply {
    pub session: Session,
    pub sandbox: Sandbox,
    pub snapshot: Option<Snapshot>,
}

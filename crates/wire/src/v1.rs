//! The shapes of the `v1` routes, which know only sessions and call them sandboxes.

use forkyard_model::SessionId;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{Route, Session};

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = V1SandboxReply)]
pub struct SandboxReply {
    pub sandbox: Session,
    pub routes: Vec<Route>,
}

impl From<crate::SessionReply> for SandboxReply {
    fn from(reply: crate::SessionReply) -> Self {
        Self { sandbox: reply.session, routes: reply.routes }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = V1SandboxList)]
pub struct SandboxList {
    pub sandboxes: Vec<Session>,
    pub pagination: Pagination,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = V1Snapshot)]
pub struct Snapshot {
    pub source_sandbox_id: SessionId,
    #[serde(flatten)]
    pub snapshot: crate::Snapshot,
}

impl From<crate::Snapshot> for Snapshot {
    fn from(snapshot: crate::Snapshot) -> Self {
        Self { source_sandbox_id: snapshot.source_session_id.clone(), snapshot }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = V1SnapshotReply)]
pub struct SnapshotReply {
    pub snapshot: Snapshot,
    pub sandbox: Option<Session>,
}

impl From<crate::SnapshotReply> for SnapshotReply {
    fn from(reply: crate::SnapshotReply) -> Self {
        Self { snapshot: reply.snapshot.into(), sandbox: reply.session }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = V1SnapshotList)]
pub struct SnapshotList {
    pub snapshots: Vec<Snapshot>,
    pub pagination: Pagination,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = V1Pagination)]
pub struct Pagination {
    pub count: usize,
    /// The `until` that gives the older items, or null if there are none.
    pub next: Option<u64>,
    /// The `since` that gives the newer items, or null on a first page.
    pub prev: Option<u64>,
}

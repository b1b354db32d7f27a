//! A session's processes and usage.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::ActivityMonitor;
use forkyard_wire::{ProcessList, Role, SessionId, UsageHistory};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::Path;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(processes), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(usage), Role::Read, AuditAs::Routine, Repeat::Allowed),
    ])
}

/// List a running session's processes.
#[utoipa::path(get, path = "/forkyard/v1/sessions/{sessionId}/processes", responses((status = OK, body = ProcessList)))]
async fn processes(
    State(activity): State<Arc<ActivityMonitor>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
) -> Answer<ProcessList> {
    Ok(Json(activity.processes(&project, &id).await?))
}

/// Get a session's use of CPU, memory, disk and network over time.
#[utoipa::path(get, path = "/forkyard/v1/sessions/{sessionId}/usage", responses((status = OK, body = UsageHistory)))]
async fn usage(
    State(activity): State<Arc<ActivityMonitor>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
) -> Answer<UsageHistory> {
    Ok(Json(activity.usage(&project, &id).await?))
}

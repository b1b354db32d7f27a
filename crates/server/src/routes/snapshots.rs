//! Snapshots.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use forkyard_sandbox::Stopper;
use forkyard_storage::{SnapshotInfo, SnapshotQueries, Snapshots};
use forkyard_store::SessionRecord;
use forkyard_wire::{
    DAY, HistoryQuery, PageQuery, Role, SessionId, SnapshotId, SnapshotList, SnapshotReply, SnapshotRequest,
    SnapshotTree, TreeQuery,
};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::{Answer, Failure};
use crate::extract::{Body, Path, Query};
use crate::present;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub type Created<T> = Result<(StatusCode, Json<T>), Failure>;

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(take), Role::Run, AuditAs::Write("snapshot.create"), Repeat::Allowed),
        route(routes!(take_v3), Role::Run, AuditAs::Write("snapshot.create"), Repeat::Allowed),
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(tree), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(delete), Role::Run, AuditAs::Write("snapshot.delete"), Repeat::Allowed)
            .may_use_reserve(),
    ])
}

/// Stop a session and keep its files, by default for 30 days.
#[utoipa::path(
    post,
    path = "/v2/sandboxes/sessions/{sessionId}/snapshot",
    request_body = SnapshotRequest,
    responses((status = CREATED, body = SnapshotReply)),
)]
pub async fn take(
    State(stopper): State<Arc<Stopper>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Body(request): Body<SnapshotRequest>,
) -> Created<SnapshotReply> {
    Ok(taken(stopper.snapshot(project, id, request.expiration, None, request.memory == Some(true)).await?))
}

/// Stop a session and keep its files, by default for seven days.
#[utoipa::path(
    post,
    path = "/v3/sandboxes/sessions/{sessionId}/snapshot",
    request_body = SnapshotRequest,
    responses((status = CREATED, body = SnapshotReply)),
)]
async fn take_v3(
    State(stopper): State<Arc<Stopper>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Body(request): Body<SnapshotRequest>,
) -> Created<SnapshotReply> {
    Ok(taken(
        stopper
            .snapshot(project, id, request.expiration, Some(7 * DAY), request.memory == Some(true))
            .await?,
    ))
}

/// List snapshots, deleted ones included.
#[utoipa::path(get, path = "/v2/sandboxes/snapshots", params(HistoryQuery, PageQuery), responses((status = OK, body = SnapshotList)))]
async fn list(
    State(snapshot_queries): State<Arc<SnapshotQueries>>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<SnapshotList> {
    let (snapshots, pagination) =
        snapshot_queries.list(&project, &query.into(), &page).await?.show(present::snapshot);
    Ok(Json(SnapshotList { snapshots, pagination }))
}

/// Walk a snapshot's ancestors or descendants.
#[utoipa::path(get, path = "/v2/sandboxes/snapshots/tree", params(TreeQuery, PageQuery), responses((status = OK, body = SnapshotTree)))]
async fn tree(
    State(snapshot_queries): State<Arc<SnapshotQueries>>,
    Extension(project): Caller,
    Query(query): Query<TreeQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<SnapshotTree> {
    Ok(Json(present::tree(snapshot_queries.walk(&project, &query.snapshot_id, &page).await?)))
}

/// Get a snapshot.
#[utoipa::path(get, path = "/v2/sandboxes/snapshots/{snapshotId}", responses((status = OK, body = SnapshotReply)))]
pub async fn get(
    State(snapshot_queries): State<Arc<SnapshotQueries>>,
    Extension(project): Caller,
    Path(id): Path<SnapshotId>,
) -> Answer<SnapshotReply> {
    Ok(Json(present::snapshot(snapshot_queries.get(&project, &id).await?).into()))
}

/// Delete a snapshot. What was made from it keeps working.
#[utoipa::path(delete, path = "/v2/sandboxes/snapshots/{snapshotId}", responses((status = OK, body = SnapshotReply)))]
pub async fn delete(
    State(snapshots): State<Arc<Snapshots>>,
    Extension(project): Caller,
    Path(id): Path<SnapshotId>,
) -> Answer<SnapshotReply> {
    Ok(Json(present::snapshot(snapshots.delete(project, id).await?).into()))
}

fn taken((session, snapshot): (SessionRecord, SnapshotInfo)) -> (StatusCode, Json<SnapshotReply>) {
    let reply =
        SnapshotReply { snapshot: present::snapshot(snapshot), session: Some(present::session(session)) };
    (StatusCode::CREATED, Json(reply))
}

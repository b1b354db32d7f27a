//! The `v1` routes: the `v2` handlers, with sessions presented as sandboxes.

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_wire::{
    ApiError, CommandReply, Empty, ExtendRequest, HistoryQuery, KillRequest, PageQuery, Pagination,
    PolicyRequest, SandboxRequest, SessionId, SnapshotId, SnapshotRequest, v1,
};
use utoipa_axum::routes;

use super::commands::{self, Ids};
use super::snapshots::{self, Created};
use super::{Routes, sandboxes, sessions};
use crate::Shared;
use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Keyed, Path, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create, list))
        .routes(routes!(get))
        .routes(routes!(stop))
        .routes(routes!(extend))
        .routes(routes!(set_policy))
        .routes(routes!(kill))
        .routes(routes!(take_snapshot))
        .routes(routes!(list_snapshots))
        .routes(routes!(get_snapshot, delete_snapshot))
}

/// Create a sandbox that is not persistent.
#[utoipa::path(post, path = "/v1/sandboxes", request_body = SandboxRequest, responses((status = OK, body = v1::SandboxReply)))]
async fn create(
    state: State<Shared>,
    caller: Caller,
    Keyed(mut request, key): Keyed<SandboxRequest>,
) -> Answer<v1::SandboxReply> {
    if request.persistent.replace(false) == Some(true) {
        return Err(ApiError::invalid("persistent", "this route cannot resume; use /v2/sandboxes").into());
    }
    let Json(created) = sandboxes::create_v2(state, caller, Keyed(request, key)).await?;
    Ok(Json(v1::SandboxReply { sandbox: created.session, routes: created.routes }))
}

/// List sessions, newest first.
#[utoipa::path(get, path = "/v1/sandboxes", params(HistoryQuery, PageQuery), responses((status = OK, body = v1::SandboxList)))]
async fn list(
    State(control): State<Shared>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<v1::SandboxList> {
    let list = control.sessions(&project, &query, &page).await?;
    let pagination =
        by_time(&query, &list.pagination, list.sessions.iter().map(|session| session.created_at));
    Ok(Json(v1::SandboxList { sandboxes: list.sessions, pagination }))
}

/// Get a session.
#[utoipa::path(get, path = "/v1/sandboxes/{sessionId}", responses((status = OK, body = v1::SandboxReply)))]
async fn get(state: State<Shared>, caller: Caller, id: Path<SessionId>) -> Answer<v1::SandboxReply> {
    Ok(Json(sessions::get(state, caller, id).await?.0.into()))
}

/// Stop a session.
#[utoipa::path(post, path = "/v1/sandboxes/{sessionId}/stop", responses((status = OK, body = v1::SandboxReply)))]
async fn stop(
    state: State<Shared>,
    caller: Caller,
    acting: Acting,
    id: Path<SessionId>,
    body: Body<Empty>,
) -> Answer<v1::SandboxReply> {
    let Json(stopped) = sessions::stop(state.clone(), caller, acting, id, body).await?;
    Ok(Json(state.with_routes(stopped.session).await?.into()))
}

/// Add to a session's timeout.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/extend-timeout",
    request_body = ExtendRequest,
    responses((status = OK, body = v1::SandboxReply)),
)]
async fn extend(
    state: State<Shared>,
    caller: Caller,
    id: Path<SessionId>,
    body: Keyed<ExtendRequest>,
) -> Answer<v1::SandboxReply> {
    Ok(Json(sessions::extend(state, caller, id, body).await?.0.into()))
}

/// Replace the network policy.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/network-policy",
    request_body = PolicyRequest,
    responses((status = OK, body = v1::SandboxReply)),
)]
async fn set_policy(
    state: State<Shared>,
    caller: Caller,
    id: Path<SessionId>,
    body: Body<PolicyRequest>,
) -> Answer<v1::SandboxReply> {
    Ok(Json(sessions::set_policy(state, caller, id, body).await?.0.into()))
}

/// Send a command a signal.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/{commandId}/kill",
    request_body = KillRequest,
    responses((status = OK, body = CommandReply)),
)]
async fn kill(
    state: State<Shared>,
    caller: Caller,
    acting: Acting,
    ids: Ids,
    body: Body<KillRequest>,
) -> Answer<CommandReply> {
    commands::kill(state, caller, acting, ids, body).await
}

/// Stop a session and keep its files.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/snapshot",
    request_body = SnapshotRequest,
    responses((status = CREATED, body = v1::SnapshotReply)),
)]
async fn take_snapshot(
    state: State<Shared>,
    caller: Caller,
    id: Path<SessionId>,
    body: Body<SnapshotRequest>,
) -> Created<v1::SnapshotReply> {
    let (status, Json(reply)) = snapshots::take(state, caller, id, body).await?;
    Ok((status, Json(reply.into())))
}

/// List snapshots, newest first.
#[utoipa::path(get, path = "/v1/sandboxes/snapshots", params(HistoryQuery, PageQuery), responses((status = OK, body = v1::SnapshotList)))]
async fn list_snapshots(
    State(control): State<Shared>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<v1::SnapshotList> {
    let list = control.snapshots(&project, &query, &page).await?;
    let pagination =
        by_time(&query, &list.pagination, list.snapshots.iter().map(|snapshot| snapshot.created_at));
    Ok(Json(v1::SnapshotList { snapshots: list.snapshots.into_iter().map(Into::into).collect(), pagination }))
}

/// Get a snapshot.
#[utoipa::path(get, path = "/v1/sandboxes/snapshots/{snapshotId}", responses((status = OK, body = v1::SnapshotReply)))]
async fn get_snapshot(
    state: State<Shared>,
    caller: Caller,
    id: Path<SnapshotId>,
) -> Answer<v1::SnapshotReply> {
    Ok(Json(snapshots::get(state, caller, id).await?.0.into()))
}

/// Delete a snapshot.
#[utoipa::path(delete, path = "/v1/sandboxes/snapshots/{snapshotId}", responses((status = OK, body = v1::SnapshotReply)))]
async fn delete_snapshot(
    state: State<Shared>,
    caller: Caller,
    id: Path<SnapshotId>,
) -> Answer<v1::SnapshotReply> {
    Ok(Json(snapshots::delete(state, caller, id).await?.0.into()))
}

/// `v1` links its pages by the creation times at their edges.
fn by_time(
    query: &HistoryQuery,
    page: &Pagination,
    times: impl Iterator<Item = u64> + Clone,
) -> v1::Pagination {
    v1::Pagination {
        count: page.count,
        next: page.next.as_ref().and(times.clone().min()),
        prev: query.until.and(times.max()),
    }
}

//! The `v1` routes: the `v2` handlers, with sessions presented as sandboxes.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::{Commands, Creator, SandboxQueries, Stopper, Updater};
use forkyard_storage::{SnapshotQueries, Snapshots};
use forkyard_wire::{
    ApiError, CommandReply, ExtendRequest, HistoryFilter, HistoryQuery, KillRequest, PageQuery, Pagination,
    PolicyRequest, Role, SandboxRequest, Session, SessionId, Snapshot, SnapshotId, SnapshotRequest,
    StopRequest, v1,
};
use utoipa_axum::routes;

use super::commands::{self, Ids};
use super::snapshots::{self, Created};
use super::{sandboxes, sessions};
use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Keyed, Path, Query};
use crate::present::{self, Presenter};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(create), Role::Run, AuditAs::Write("sandbox.create"), Repeat::AddKey),
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(stop), Role::Run, AuditAs::Write("session.stop"), Repeat::Allowed).may_use_reserve(),
        route(routes!(extend), Role::Run, AuditAs::Write("session.extend"), Repeat::AddKey),
        route(routes!(set_policy), Role::Run, AuditAs::Write("session.set_policy"), Repeat::Allowed),
        route(routes!(kill), Role::Run, AuditAs::Write("command.kill"), Repeat::Allowed).may_use_reserve(),
        route(routes!(take_snapshot), Role::Run, AuditAs::Write("snapshot.create"), Repeat::Allowed),
        route(routes!(list_snapshots), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(get_snapshot), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(delete_snapshot), Role::Run, AuditAs::Write("snapshot.delete"), Repeat::Allowed)
            .may_use_reserve(),
    ])
}

/// Create a sandbox that is not persistent.
#[utoipa::path(post, path = "/v1/sandboxes", request_body = SandboxRequest, responses((status = OK, body = v1::SandboxReply)))]
async fn create(
    creator: State<Arc<Creator>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    Keyed(mut request, key): Keyed<SandboxRequest>,
) -> Answer<v1::SandboxReply> {
    if request.persistent.replace(false) == Some(true) {
        return Err(ApiError::invalid("persistent", "this route cannot resume; use /v2/sandboxes").into());
    }
    let Json(created) = sandboxes::create_v2(creator, presenter, caller, Keyed(request, key)).await?;
    Ok(Json(v1::SandboxReply { sandbox: created.session, routes: created.routes }))
}

/// List sessions, newest first.
#[utoipa::path(get, path = "/v1/sandboxes", params(HistoryQuery, PageQuery), responses((status = OK, body = v1::SandboxList)))]
async fn list(
    State(sandbox_queries): State<Arc<SandboxQueries>>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<v1::SandboxList> {
    let filter = query.into();
    let (sandbox_queries, project, history) = (&sandbox_queries, &project, &filter);
    let read = |page| async move {
        Ok(sandbox_queries.sessions(project, history, &page).await?.show(present::session))
    };
    let (sandboxes, pagination) =
        page_by_time(&filter, page, read, |session: &Session| session.created_at).await?;
    Ok(Json(v1::SandboxList { sandboxes, pagination }))
}

/// Get a session.
#[utoipa::path(get, path = "/v1/sandboxes/{sessionId}", responses((status = OK, body = v1::SandboxReply)))]
async fn get(
    sandbox_queries: State<Arc<SandboxQueries>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    id: Path<SessionId>,
) -> Answer<v1::SandboxReply> {
    Ok(Json(sessions::get(sandbox_queries, presenter, caller, id).await?.0.into()))
}

/// Stop a session.
#[utoipa::path(post, path = "/v1/sandboxes/{sessionId}/stop", responses((status = OK, body = v1::SandboxReply)))]
async fn stop(
    State(stopper): State<Arc<Stopper>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path(id): Path<SessionId>,
    Body(request): Body<StopRequest>,
) -> Answer<v1::SandboxReply> {
    let stopped = stopper.stop(project, id, &actor, request.memory == Some(true)).await?;
    Ok(Json(presenter.session_reply(stopped.session).await?.into()))
}

/// Add to a session's timeout.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/extend-timeout",
    request_body = ExtendRequest,
    responses((status = OK, body = v1::SandboxReply)),
)]
async fn extend(
    updater: State<Arc<Updater>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    id: Path<SessionId>,
    body: Keyed<ExtendRequest>,
) -> Answer<v1::SandboxReply> {
    Ok(Json(sessions::extend(updater, presenter, caller, id, body).await?.0.into()))
}

/// Replace the network policy.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/network-policy",
    request_body = PolicyRequest,
    responses((status = OK, body = v1::SandboxReply)),
)]
async fn set_policy(
    updater: State<Arc<Updater>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    id: Path<SessionId>,
    body: Body<PolicyRequest>,
) -> Answer<v1::SandboxReply> {
    Ok(Json(sessions::set_policy(updater, presenter, caller, id, body).await?.0.into()))
}

/// Send a command a signal.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/{commandId}/kill",
    request_body = KillRequest,
    responses((status = OK, body = CommandReply)),
)]
async fn kill(
    commands: State<Arc<Commands>>,
    caller: Caller,
    acting: Acting,
    ids: Ids,
    body: Body<KillRequest>,
) -> Answer<CommandReply> {
    commands::kill(commands, caller, acting, ids, body).await
}

/// Stop a session and keep its files.
#[utoipa::path(
    post,
    path = "/v1/sandboxes/{sessionId}/snapshot",
    request_body = SnapshotRequest,
    responses((status = CREATED, body = v1::SnapshotReply)),
)]
async fn take_snapshot(
    stopper: State<Arc<Stopper>>,
    caller: Caller,
    id: Path<SessionId>,
    body: Body<SnapshotRequest>,
) -> Created<v1::SnapshotReply> {
    let (status, Json(reply)) = snapshots::take(stopper, caller, id, body).await?;
    Ok((status, Json(reply.into())))
}

/// List snapshots, newest first.
#[utoipa::path(get, path = "/v1/sandboxes/snapshots", params(HistoryQuery, PageQuery), responses((status = OK, body = v1::SnapshotList)))]
async fn list_snapshots(
    State(snapshot_queries): State<Arc<SnapshotQueries>>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<v1::SnapshotList> {
    let filter = query.into();
    let (snapshot_queries, project, history) = (&snapshot_queries, &project, &filter);
    let read = |page| async move {
        Ok(snapshot_queries.list(project, history, &page).await?.show(present::snapshot))
    };
    let (snapshots, pagination) =
        page_by_time(&filter, page, read, |snapshot: &Snapshot| snapshot.created_at).await?;
    Ok(Json(v1::SnapshotList { snapshots: snapshots.into_iter().map(Into::into).collect(), pagination }))
}

/// Get a snapshot.
#[utoipa::path(get, path = "/v1/sandboxes/snapshots/{snapshotId}", responses((status = OK, body = v1::SnapshotReply)))]
async fn get_snapshot(
    snapshot_queries: State<Arc<SnapshotQueries>>,
    caller: Caller,
    id: Path<SnapshotId>,
) -> Answer<v1::SnapshotReply> {
    Ok(Json(snapshots::get(snapshot_queries, caller, id).await?.0.into()))
}

/// Delete a snapshot.
#[utoipa::path(delete, path = "/v1/sandboxes/snapshots/{snapshotId}", responses((status = OK, body = v1::SnapshotReply)))]
async fn delete_snapshot(
    snapshots: State<Arc<Snapshots>>,
    caller: Caller,
    id: Path<SnapshotId>,
) -> Answer<v1::SnapshotReply> {
    Ok(Json(snapshots::delete(snapshots, caller, id).await?.0.into()))
}

/// `v1` links its pages by the creation times at their edges, so records of one time must share a page. A page
/// ends before those that it cannot hold whole, or is longer than its limit if it has no others.
async fn page_by_time<T, F: Future<Output = forkyard_common::Result<(Vec<T>, Pagination)>>>(
    filter: &HistoryFilter,
    page: PageQuery,
    read: impl Fn(PageQuery) -> F,
    time: fn(&T) -> u64,
) -> forkyard_common::Result<(Vec<T>, v1::Pagination)> {
    let (mut records, Pagination { next: mut cursor, .. }) = read(page.clone()).await?;
    let edge = records.last().map(time);
    while cursor.is_some() {
        let (mut following, rest) =
            read(PageQuery { limit: Some(1), cursor: cursor.clone(), ..page }).await?;
        let Some(twin) = following.pop().filter(|record| Some(time(record)) == edge) else { break };
        if records.first().map(time) != edge {
            records.retain(|record| Some(time(record)) != edge);
            break;
        }
        records.push(twin);
        cursor = rest.next;
    }
    let times = records.iter().map(time);
    let (next, prev) = (cursor.and(times.clone().min()), filter.until.and(times.max()));
    let pagination = v1::Pagination { count: records.len(), next, prev };
    Ok((records, pagination))
}

//! Sessions by id.

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_wire::{
    Empty, ExtendRequest, HistoryQuery, PageQuery, PolicyRequest, Role, SessionId, SessionList, SessionReply,
    StopReply,
};
use utoipa_axum::routes;

use crate::Shared;
use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Keyed, Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(stop), Role::Run, AuditAs::Write("session.stop"), Repeat::Allowed).may_use_reserve(),
        route(routes!(extend), Role::Run, AuditAs::Write("session.extend"), Repeat::AddKey),
        route(routes!(set_policy), Role::Run, AuditAs::Write("session.set_policy"), Repeat::Allowed),
    ])
}

/// List sessions.
#[utoipa::path(get, path = "/v2/sandboxes/sessions", params(HistoryQuery, PageQuery), responses((status = OK, body = SessionList)))]
async fn list(
    State(control): State<Shared>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<SessionList> {
    Ok(Json(control.sessions(&project, &query, &page).await?))
}

/// Get a session, in any status.
#[utoipa::path(get, path = "/v2/sandboxes/sessions/{sessionId}", responses((status = OK, body = SessionReply)))]
pub async fn get(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
) -> Answer<SessionReply> {
    Ok(Json(control.with_routes(control.get_session(&project, &id).await?).await?))
}

/// Stop a session. A persistent sandbox gets a snapshot.
#[utoipa::path(post, path = "/v2/sandboxes/sessions/{sessionId}/stop", responses((status = OK, body = StopReply)))]
pub async fn stop(
    State(control): State<Shared>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path(id): Path<SessionId>,
    _: Body<Empty>,
) -> Answer<StopReply> {
    Ok(Json(control.stop_as(project, id, &actor).await?))
}

/// Add to a session's timeout.
#[utoipa::path(
    post,
    path = "/v2/sandboxes/sessions/{sessionId}/extend-timeout",
    request_body = ExtendRequest,
    responses((status = OK, body = SessionReply)),
)]
pub async fn extend(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Keyed(request, key): Keyed<ExtendRequest>,
) -> Answer<SessionReply> {
    Ok(Json(control.with_routes(control.extend(project, id, request.duration, key).await?).await?))
}

/// Replace the network policy. It is in force, on open connections too, before the reply.
#[utoipa::path(
    post,
    path = "/v2/sandboxes/sessions/{sessionId}/network-policy",
    request_body = PolicyRequest,
    responses((status = OK, body = SessionReply)),
)]
pub async fn set_policy(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Body(request): Body<PolicyRequest>,
) -> Answer<SessionReply> {
    Ok(Json(control.with_routes(control.set_policy(project, id, request).await?).await?))
}

//! Sessions by id.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::{SandboxQueries, StoppedSandbox, Stopper, Updater};
use forkyard_wire::{
    ExtendRequest, HistoryQuery, PageQuery, PolicyRequest, Role, SessionId, SessionList, SessionReply,
    StopReply, StopRequest,
};
use utoipa_axum::routes;

use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Keyed, Path, Query};
use crate::present::{self, Presenter};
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
    State(sandbox_queries): State<Arc<SandboxQueries>>,
    Extension(project): Caller,
    Query(query): Query<HistoryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<SessionList> {
    let (sessions, pagination) =
        sandbox_queries.sessions(&project, &query.into(), &page).await?.show(present::session);
    Ok(Json(SessionList { sessions, pagination }))
}

/// Get a session, in any status.
#[utoipa::path(get, path = "/v2/sandboxes/sessions/{sessionId}", responses((status = OK, body = SessionReply)))]
pub async fn get(
    State(sandbox_queries): State<Arc<SandboxQueries>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
) -> Answer<SessionReply> {
    Ok(Json(presenter.session_reply(sandbox_queries.get_session(&project, &id).await?).await?))
}

/// Stop a session. A persistent sandbox gets a snapshot.
#[utoipa::path(post, path = "/v2/sandboxes/sessions/{sessionId}/stop", request_body = Option<StopRequest>, responses((status = OK, body = StopReply)))]
async fn stop(
    State(stopper): State<Arc<Stopper>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path(id): Path<SessionId>,
    Body(request): Body<StopRequest>,
) -> Answer<StopReply> {
    let StoppedSandbox { sandbox, session, snapshot } =
        stopper.stop(project, id, &actor, request.memory == Some(true)).await?;
    let (session, snapshot) = (present::session(session), snapshot.map(present::snapshot));
    Ok(Json(StopReply { session, sandbox: presenter.sandbox(sandbox), snapshot }))
}

/// Add to a session's timeout.
#[utoipa::path(
    post,
    path = "/v2/sandboxes/sessions/{sessionId}/extend-timeout",
    request_body = ExtendRequest,
    responses((status = OK, body = SessionReply)),
)]
pub async fn extend(
    State(updater): State<Arc<Updater>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Keyed(request, key): Keyed<ExtendRequest>,
) -> Answer<SessionReply> {
    Ok(Json(presenter.session_reply(updater.extend(project, id, request.duration, key).await?).await?))
}

/// Replace the network policy. It is in force, on open connections too, before the reply.
#[utoipa::path(
    post,
    path = "/v2/sandboxes/sessions/{sessionId}/network-policy",
    request_body = PolicyRequest,
    responses((status = OK, body = SessionReply)),
)]
pub async fn set_policy(
    State(updater): State<Arc<Updater>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Body(request): Body<PolicyRequest>,
) -> Answer<SessionReply> {
    Ok(Json(presenter.session_reply(updater.set_policy(project, id, request).await?).await?))
}

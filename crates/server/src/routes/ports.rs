//! Listening ports, and links to private previews.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::{Ports, Previews};
use forkyard_wire::{
    ApiError, PortList, PortReply, PortWaitRequest, PreviewLink, PreviewLinkRequest, Role, SessionId,
};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::{Body, Path};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(wait), Role::Run, AuditAs::Write("port.wait"), Repeat::Allowed),
        route(routes!(link), Role::Run, AuditAs::Write("port.link"), Repeat::Allowed),
    ])
    .name_kind("sandbox")
}

/// List the TCP ports that are listening in a running session.
#[utoipa::path(get, path = "/forkyard/v1/sessions/{sessionId}/ports", responses((status = OK, body = PortList)))]
async fn list(
    State(ports): State<Arc<Ports>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
) -> Answer<PortList> {
    Ok(Json(PortList { ports: ports.listening(&project, &id).await? }))
}

/// Wait until a port is listening. At the timeout the answer is 409 `port_not_listening`.
#[utoipa::path(
    post,
    path = "/forkyard/v1/sessions/{sessionId}/ports/{port}/wait",
    request_body = PortWaitRequest,
    responses((status = OK, body = PortReply)),
)]
async fn wait(
    State(ports): State<Arc<Ports>>,
    Extension(project): Caller,
    Path((id, port)): Path<(SessionId, String)>,
    Body(request): Body<PortWaitRequest>,
) -> Answer<PortReply> {
    let port = port.parse().ok().filter(|port| *port > 0);
    let port = port.ok_or_else(|| ApiError::invalid("port", "it must be from 1 to 65535"))?;
    Ok(Json(PortReply { port: ports.wait_for(&project, &id, port, request).await? }))
}

/// Make a link that opens a private preview until it expires.
#[utoipa::path(
    post,
    path = "/forkyard/v1/sandboxes/{name}/preview-links",
    request_body = PreviewLinkRequest,
    responses((status = OK, body = PreviewLink)),
)]
async fn link(
    State(previews): State<Arc<Previews>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<PreviewLinkRequest>,
) -> Answer<PreviewLink> {
    Ok(Json(previews.link(&project, &name, request).await?))
}

//! A terminal's WebSocket, and the route that hands out its address and token.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::Terminals;
use forkyard_wire::{ApiError, Empty, Role, SessionId, TerminalReply};
use utoipa_axum::routes;

use crate::arrival::Arrival;
use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Path};
use crate::router::{Routes, route, websocket};
use crate::spec::{AuditAs, Repeat};
use crate::terminal;

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(interactive), Role::Run, AuditAs::Write("terminal.request"), Repeat::Allowed),
        websocket(
            terminal::ROUTE,
            terminal::upgrade,
            Role::Run,
            AuditAs::Read("terminal.open"),
            Repeat::Allowed,
        ),
    ])
}

/// Get the address of a WebSocket that runs a program on a terminal, and a token for it.
#[utoipa::path(post, path = "/v2/sandboxes/sessions/{sessionId}/interactive", responses((status = OK, body = TerminalReply)))]
async fn interactive(
    State(terminals): State<Arc<Terminals>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Extension(arrival): Extension<Arrival>,
    Path(id): Path<SessionId>,
    _: Body<Empty>,
) -> Answer<TerminalReply> {
    let api = arrival
        .api_url()
        .ok_or_else(|| ApiError::invalid("Host", "send exactly one, with the server's name"))?;
    let url = api.replacen("http", "ws", 1) + &terminal::ROUTE.replace("{sessionId}", id.as_ref());
    Ok(Json(TerminalReply { url, token: terminals.issue_token(&project, actor, &id).await? }))
}

//! The layer that puts requests in the audit log. It lies outside the one that checks keys, and so sees
//! every route that has a key, and every refusal.

mod actions;
mod objects;

use axum::RequestExt;
use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, RawPathParams, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use forkyard_control::{Attempt, Trail};
use forkyard_wire::{AuditOutcome, Code, RequestId};
use http_body::Body as _;

pub use self::actions::of_tool;
use crate::Shared;
use crate::arrival::Arrival;
use crate::error::ForwardTo;
use crate::observe::method_of;

pub async fn record(
    State(control): State<Shared>,
    matched: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let route = matched.as_str().trim_start_matches("/api");
    let method = method_of(&request);
    let resumes = query_values(&request, &["resume"]).iter().any(|resume| resume != "false");
    let action = actions::action(method, route, resumes);
    let may_make = action.is_some() && (resumes || request.method() != Method::GET);
    let attempt = Attempt {
        action,
        route: format!("{method} {route}"),
        request_id: request.extensions().get::<RequestId>().cloned(),
        address: request.extensions().get::<Arrival>().map(|arrival| arrival.peer),
    };
    // The server is about to exit. Its caller sees what it would a moment later: a closed connection.
    let Some(open) = control.open_trail(attempt) else { return std::future::pending().await };
    let trail = &open.0;
    for (parameter, value) in request.extract_parts::<RawPathParams>().await.iter().flatten() {
        objects::note_parameter(trail, route, parameter, value);
    }
    if route.ends_with("/diff") {
        query_values(&request, &["from", "to"]).iter().for_each(|side| objects::note_side(trail, side));
    }
    request.extensions_mut().insert(trail.clone());

    let response = next.run(request).await;
    if response.extensions().get::<ForwardTo>().is_some() {
        trail.pass_on();
    }
    let outcome = match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => AuditOutcome::Denied,
        status if status.is_client_error() || status.is_server_error() => AuditOutcome::Failed,
        _ => AuditOutcome::Succeeded,
    };
    trail.conclude(outcome, response.extensions().get::<Code>().copied());
    let response = if may_make && outcome == AuditOutcome::Succeeded {
        note_reply(trail, response).await
    } else {
        response
    };
    open.close().await;
    response
}

fn query_values(request: &Request, names: &[&str]) -> Vec<String> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    pairs.filter(|(name, _)| names.contains(&name.as_ref())).map(|(_, value)| value.into_owned()).collect()
}

/// Reads only JSON that is already whole in memory. A handler that streams names what it made by itself.
async fn note_reply(trail: &Trail, response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if !is_json || response.body().size_hint().exact().is_none() {
        return response;
    }
    let (parts, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    objects::note_reply(trail, &serde_json::from_slice(&bytes).unwrap_or_default());
    Response::from_parts(parts, Body::from(bytes))
}

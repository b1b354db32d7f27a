//! The layer that puts requests in the audit log. It lies outside the one that checks keys, and so sees
//! every route that has a key, and every refusal.

mod objects;

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, RawPathParams, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, RequestExt};
use forkyard_tenancy::{Attempt, Auditor, Trail};
use forkyard_wire::{AuditOutcome, Code, RequestId};
use http_body::Body as _;

use crate::arrival::Arrival;
use crate::error::ForwardTo;
use crate::observe::method_of;
use crate::spec::{AuditAs, RouteSpec};

pub async fn record(
    State(auditor): State<Arc<Auditor>>,
    Extension(spec): Extension<RouteSpec>,
    matched: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let route = format!("{} {}", method_of(&request), matched.as_str().trim_start_matches("/api"));
    let resumes = query_values(&request, &["resume"]).iter().any(|resume| resume != "false");
    let (action, has_effect) = match spec.audit {
        AuditAs::Read(action) => (Some(action.to_owned()), false),
        AuditAs::Write(action) => (Some(action.to_owned()), true),
        AuditAs::IfResuming(action) if resumes => (Some(action.to_owned()), true),
        AuditAs::IfResuming(_) | AuditAs::Routine | AuditAs::ByHandler => (None, false),
        AuditAs::WrongMethod => (Some(route.clone()), false),
    };
    let attempt = Attempt {
        action,
        route,
        request_id: request.extensions().get::<RequestId>().cloned(),
        address: request.extensions().get::<Arrival>().map(|arrival| arrival.peer),
    };
    // The server is about to exit. Its caller sees what it would a moment later: a closed connection.
    let Some(open) = auditor.open_trail(attempt) else { return std::future::pending().await };
    let trail = &open.0;
    for (parameter, value) in request.extract_parts::<RawPathParams>().await.iter().flatten() {
        trail.concerning(objects::kind_of_parameter(&spec, parameter), value);
    }
    if !spec.query_objects.is_empty() {
        query_values(&request, spec.query_objects)
            .iter()
            .for_each(|object| objects::note_subject(trail, object));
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
    let response = if has_effect && outcome == AuditOutcome::Succeeded {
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

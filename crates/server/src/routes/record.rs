//! Events and the audit log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use forkyard_tenancy::{AuditLog, EventLog, Feed};
use forkyard_wire::{
    ApiError, AuditEntry, AuditList, AuditQuery, Event, EventList, EventPage, EventQuery, PageQuery, Role,
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use utoipa_axum::routes;

use crate::auth::{Acting, Caller};
use crate::error::{Answer, Failure};
use crate::extract::Query;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};
use crate::text::write_line;

/// A silent stream repeats its position this often, which also keeps proxies open.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list_events), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .wrong_method_role(Role::Operator),
        route(routes!(follow_events), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .wrong_method_role(Role::Operator),
        route(routes!(list_audit), Role::Admin, AuditAs::Routine, Repeat::Allowed),
        route(routes!(export_audit), Role::Admin, AuditAs::Read("audit.export"), Repeat::Allowed),
    ])
}

/// List the project's events.
#[utoipa::path(get, path = "/forkyard/v1/events", params(EventQuery, EventPage), responses((status = OK, body = EventList)))]
async fn list_events(
    State(events): State<Arc<EventLog>>,
    Extension(project): Caller,
    Query(query): Query<EventQuery>,
    Query(page): Query<EventPage>,
) -> Answer<EventList> {
    Ok(Json(events.list(&project, &query, &page).await?))
}

/// Follow the project's events, as server-sent events. Without `after` it begins with the next to come.
#[utoipa::path(
    get,
    path = "/forkyard/v1/events/stream",
    params(EventQuery, ("Last-Event-ID" = Option<u64>, Header, description = "Takes the place of `after`.")),
    responses((status = OK, body = Event, content_type = "text/event-stream")),
)]
async fn follow_events(
    State(events): State<Arc<EventLog>>,
    Extension(project): Caller,
    Query(mut query): Query<EventQuery>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    if let Some(id) = headers.get("last-event-id") {
        let id = id.to_str().ok().and_then(|id| id.parse().ok());
        query.after = Some(id.ok_or_else(|| ApiError::invalid("Last-Event-ID", "it is not an event's id"))?);
    }
    let body = Body::from_stream(messages(events.follow(&project, &query).await?));
    Ok(([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], body).into_response())
}

/// A message with an id alone is no event, but moves the point from which a client resumes. One comes
/// first, so that a client that is cut off before any event misses none.
fn messages(feed: Feed) -> impl Stream<Item = io::Result<Vec<u8>>> {
    let position = |feed: &Feed| format!("id: {}\n\n", feed.position()).into_bytes();
    let first = stream::iter([Ok(position(&feed))]);
    first.chain(stream::try_unfold(feed, move |mut feed| async move {
        let Ok(events) = tokio::time::timeout(KEEP_ALIVE, feed.next()).await else {
            return Ok(Some((position(&feed), feed)));
        };
        let mut text = Vec::new();
        for event in events.map_err(break_off)? {
            text.extend(format!("id: {}\ndata: ", event.id).bytes());
            write_line(&mut text, &event);
            text.push(b'\n');
        }
        Ok(Some((text, feed)))
    }))
}

/// List the audit log's entries that are within this key's reach, by default the newest first.
#[utoipa::path(get, path = "/forkyard/v1/audit", params(AuditQuery, PageQuery), responses((status = OK, body = AuditList)))]
async fn list_audit(
    State(audit_log): State<Arc<AuditLog>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Query(query): Query<AuditQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<AuditList> {
    Ok(Json(audit_log.entries(&home, &actor, &query, &page).await?))
}

/// Get all such entries as JSON Lines, the oldest first.
#[utoipa::path(
    get,
    path = "/forkyard/v1/audit/export",
    params(AuditQuery),
    responses((status = OK, body = AuditEntry, content_type = "application/x-ndjson")),
)]
async fn export_audit(
    State(audit_log): State<Arc<AuditLog>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Query(query): Query<AuditQuery>,
) -> Response {
    let lines = audit_log.export(home, &actor, query).await.map_err(break_off).map_ok(|entries| {
        let mut lines = Vec::new();
        entries.iter().for_each(|entry| write_line(&mut lines, entry));
        lines
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

/// A body that fails is cut short, which no client takes for its end.
fn break_off(error: forkyard_common::Error) -> io::Error {
    io::Error::other(Failure::from(error).0)
}

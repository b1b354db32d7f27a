//! Files, beneath a session's path.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use forkyard_sandbox::GuestFiles;
use forkyard_wire::{ApiError, Empty, MkdirRequest, ReadRequest, Role, SessionId};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::body::READ_TIMEOUT;
use crate::error::{Answer, Failure};
use crate::extract::{Body, Path, upload};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(write), Role::Run, AuditAs::Write("file.write"), Repeat::Allowed).upload(READ_TIMEOUT),
        route(routes!(read), Role::Read, AuditAs::Read("file.read"), Repeat::Allowed),
        route(routes!(mkdir), Role::Run, AuditAs::Write("file.mkdir"), Repeat::Allowed),
    ])
}

/// Unpack a tar, compressed or not, or a zip, as the default user.
#[utoipa::path(
    post,
    path = "/fs/write",
    params(("x-cwd" = Option<String>, Header, description = "Where to unpack; by default the session's directory.")),
    request_body(content_type = "application/gzip"),
    responses((status = OK, body = Empty)),
)]
async fn write(
    State(files): State<Arc<GuestFiles>>,
    Extension(project): Caller,
    Path(session): Path<SessionId>,
    headers: HeaderMap,
    archive: axum::body::Body,
) -> Answer<Empty> {
    let directory = headers.get("x-cwd").map(|value| str::from_utf8(value.as_bytes())).transpose();
    let directory = directory.map_err(|error| ApiError::invalid("x-cwd", error))?;
    files.write(&project, &session, directory, upload(archive)).await?;
    Ok(Json(Empty {}))
}

/// Read a file, as the default user.
#[utoipa::path(post, path = "/fs/read", request_body = ReadRequest, responses((status = OK, content_type = "application/octet-stream")))]
async fn read(
    State(files): State<Arc<GuestFiles>>,
    Extension(project): Caller,
    Path(session): Path<SessionId>,
    Body(request): Body<ReadRequest>,
) -> Result<Response, Failure> {
    let bytes = files.read(&project, &session, request.cwd.as_deref(), &request.path).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], axum::body::Body::from_stream(bytes)).into_response())
}

/// Make a directory, as the default user.
#[utoipa::path(post, path = "/fs/mkdir", request_body = MkdirRequest, responses((status = OK, body = Empty)))]
async fn mkdir(
    State(files): State<Arc<GuestFiles>>,
    Extension(project): Caller,
    Path(session): Path<SessionId>,
    Body(request): Body<MkdirRequest>,
) -> Answer<Empty> {
    let MkdirRequest { path, cwd, recursive } = request;
    files.make_directory(&project, &session, cwd.as_deref(), &path, recursive == Some(true)).await?;
    Ok(Json(Empty {}))
}

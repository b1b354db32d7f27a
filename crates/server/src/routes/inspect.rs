//! Reading, comparing and exporting files, without resuming or altering anything.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use forkyard_inspect::{FileBrowser, FileSource, OciArchive, SnapshotExporter};
use forkyard_runtime::Download;
use forkyard_wire::{Diff, DiffQuery, Listing, PathQuery, Role, SnapshotId};
use futures_util::TryStreamExt;
use serde::Deserialize;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::{Answer, Failure};
use crate::extract::{Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};
use crate::state::AppState;

pub fn routes() -> Routes {
    let files = Routes::new([
        route(routes!(list), Role::Read, AuditAs::Read("file.list"), Repeat::Allowed),
        route(routes!(read), Role::Read, AuditAs::Read("file.read"), Repeat::Allowed),
        route(routes!(archive), Role::Read, AuditAs::Read("file.archive"), Repeat::Allowed),
    ]);
    Routes::new([
        route(routes!(diff), Role::Read, AuditAs::Read("file.diff"), Repeat::Allowed)
            .query_objects(&["from", "to"])
            .wrong_method_role(Role::Operator),
        route(routes!(export), Role::Read, AuditAs::Read("snapshot.export"), Repeat::Allowed),
    ])
    .nest("/forkyard/v1/sandboxes/{name}", files.clone())
    .nest("/forkyard/v1/snapshots/{snapshotId}", files)
    .name_kind("sandbox")
}

/// The sandbox or snapshot that a route is beneath.
struct Of(FileSource);

impl FromRequestParts<AppState> for Of {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Ids {
            #[serde(default)]
            name: String,
            snapshot_id: Option<SnapshotId>,
        }
        let Path(Ids { name, snapshot_id }) = Path::from_request_parts(parts, state).await?;
        Ok(Self(snapshot_id.map_or(FileSource::Sandbox(name), FileSource::Snapshot)))
    }
}

/// Compare two sandboxes or snapshots, or one with its image.
#[utoipa::path(get, path = "/forkyard/v1/diff", params(DiffQuery), responses((status = OK, body = Diff)))]
async fn diff(
    State(browser): State<Arc<FileBrowser>>,
    Extension(project): Caller,
    Query(query): Query<DiffQuery>,
) -> Answer<Diff> {
    Ok(Json(browser.diff(&project, &query).await?))
}

/// List a directory.
#[utoipa::path(get, path = "/files", params(PathQuery), responses((status = OK, body = Listing)))]
async fn list(
    State(browser): State<Arc<FileBrowser>>,
    Extension(project): Caller,
    Of(subject): Of,
    Query(query): Query<PathQuery>,
) -> Answer<Listing> {
    Ok(Json(browser.list_files(&project, &subject, query.path.as_deref()).await?))
}

/// Read a file.
#[utoipa::path(get, path = "/file", params(PathQuery), responses((status = OK, content_type = "application/octet-stream")))]
async fn read(
    State(browser): State<Arc<FileBrowser>>,
    Extension(project): Caller,
    Of(subject): Of,
    Query(query): Query<PathQuery>,
) -> Result<Response, Failure> {
    let bytes = browser.download_file(&project, &subject, query.path.as_deref()).await?;
    Ok(respond("application/octet-stream", bytes))
}

/// Download a directory or a file as a gzipped tar.
#[utoipa::path(get, path = "/archive", params(PathQuery), responses((status = OK, content_type = "application/gzip")))]
async fn archive(
    State(browser): State<Arc<FileBrowser>>,
    Extension(project): Caller,
    Of(subject): Of,
    Query(query): Query<PathQuery>,
) -> Result<Response, Failure> {
    let bytes = browser.download_folder(&project, &subject, query.path.as_deref()).await?;
    Ok(respond("application/gzip", bytes))
}

/// Export a snapshot as an OCI archive.
#[utoipa::path(
    get,
    path = "/forkyard/v1/snapshots/{snapshotId}/export",
    responses((status = OK, content_type = "application/x-tar")),
)]
async fn export(
    State(exporter): State<Arc<SnapshotExporter>>,
    Extension(project): Caller,
    Path(id): Path<SnapshotId>,
) -> Result<Response, Failure> {
    let OciArchive { size, bytes } = exporter.export(&project, id).await?;
    Ok(([(CONTENT_LENGTH, size)], respond("application/x-tar", bytes)).into_response())
}

/// A failure midway breaks the connection off before the body's end, which every client notices.
fn respond(content_type: &'static str, bytes: Download) -> Response {
    let bytes = bytes.inspect_err(|error| tracing::warn!("a download was cut short: {}", error.chain()));
    ([(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Body::from_stream(bytes))
        .into_response()
}

//! Drives. The clients know them under two prefixes.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use forkyard_storage::Drives;
use forkyard_wire::{DriveForkRequest, DriveList, DriveQuery, DriveReply, DriveRequest, PageQuery, Role};
use utoipa_axum::routes;

use super::snapshots::Created;
use crate::auth::{Caller, check_project};
use crate::error::Answer;
use crate::extract::{Body, Path, Query};
use crate::present;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    let list = route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed);
    let drives = Routes::new([
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(get_or_create), Role::Run, AuditAs::Write("drive.create"), Repeat::Allowed),
        route(routes!(delete), Role::Run, AuditAs::Write("drive.delete"), Repeat::Allowed).may_use_reserve(),
        route(routes!(fork), Role::Run, AuditAs::Write("drive.fork"), Repeat::Allowed),
    ])
    .name_kind("drive");
    Routes::default()
        .nest("/v1", Routes::new([list.clone()]).merge(drives.clone()))
        .nest("/v2/sandboxes", Routes::new([list.may_use_reserve()]).merge(drives))
}

/// List drives.
#[utoipa::path(get, path = "/drives", params(DriveQuery, PageQuery), responses((status = OK, body = DriveList)))]
async fn list(
    State(drives): State<Arc<Drives>>,
    Extension(project): Caller,
    Query(query): Query<DriveQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<DriveList> {
    let (drives, pagination) =
        drives.list(&project, &query.into_filter()?, &page).await?.show(present::drive);
    Ok(Json(DriveList { drives, pagination }))
}

/// Get a drive by its name or its id.
#[utoipa::path(get, path = "/drives/{name}", responses((status = OK, body = DriveReply)))]
async fn get(
    State(drives): State<Arc<Drives>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<DriveReply> {
    Ok(Json(present::drive_reply(drives.get(&project, &name).await?)))
}

/// Create a drive, unless one of this name exists.
#[utoipa::path(
    post,
    path = "/drives/{name}",
    request_body = DriveRequest,
    responses((status = CREATED, body = DriveReply), (status = OK, body = DriveReply)),
)]
async fn get_or_create(
    State(drives): State<Arc<Drives>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<DriveRequest>,
) -> Created<DriveReply> {
    check_project(&project, "projectId", request.project_id.as_deref())?;
    let (drive, created) = drives.get_or_create(project, name, request.into()).await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(present::drive_reply(drive))))
}

/// Delete a drive that has no writer, by its name or its id.
#[utoipa::path(delete, path = "/drives/{name}", responses((status = OK, body = DriveReply)))]
async fn delete(
    State(drives): State<Arc<Drives>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<DriveReply> {
    Ok(Json(present::drive_reply(drives.delete(project, &name).await?)))
}

/// Copy a drive's files, size and region to a new drive.
#[utoipa::path(
    post,
    path = "/drives/{name}/fork",
    request_body = DriveForkRequest,
    responses((status = OK, body = DriveReply)),
)]
async fn fork(
    State(drives): State<Arc<Drives>>,
    Extension(project): Caller,
    Path(source): Path<String>,
    Body(request): Body<DriveForkRequest>,
) -> Answer<DriveReply> {
    check_project(&project, "projectId", request.project_id.as_deref())?;
    Ok(Json(present::drive_reply(drives.fork(project, &source, request.name).await?)))
}

//! Drives. The clients know them under two prefixes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use forkyard_wire::{DriveForkRequest, DriveList, DriveQuery, DriveReply, DriveRequest, PageQuery};
use utoipa_axum::routes;

use super::Routes;
use super::snapshots::Created;
use crate::Shared;
use crate::auth::{Caller, check_project};
use crate::error::Answer;
use crate::extract::{Body, Path, Query};

pub fn routes() -> Routes {
    let drives =
        Routes::new().routes(routes!(list)).routes(routes!(get, get_or_create, delete)).routes(routes!(fork));
    Routes::new().nest("/v1", drives.clone()).nest("/v2/sandboxes", drives)
}

/// List drives.
#[utoipa::path(get, path = "/drives", params(DriveQuery, PageQuery), responses((status = OK, body = DriveList)))]
async fn list(
    State(control): State<Shared>,
    Extension(project): Caller,
    Query(query): Query<DriveQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<DriveList> {
    Ok(Json(control.drives(&project, &query, &page).await?))
}

/// Get a drive by its name or its id.
#[utoipa::path(get, path = "/drives/{name}", responses((status = OK, body = DriveReply)))]
async fn get(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<DriveReply> {
    Ok(Json(DriveReply { drive: control.get_drive(&project, &name).await? }))
}

/// Create a drive, unless one of this name exists.
#[utoipa::path(
    post,
    path = "/drives/{name}",
    request_body = DriveRequest,
    responses((status = CREATED, body = DriveReply), (status = OK, body = DriveReply)),
)]
async fn get_or_create(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<DriveRequest>,
) -> Created<DriveReply> {
    check_project(&project, "projectId", request.project_id.as_deref())?;
    let (drive, created) = control.get_or_create_drive(project, name, request).await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(DriveReply { drive })))
}

/// Delete a drive that has no writer, by its name or its id.
#[utoipa::path(delete, path = "/drives/{name}", responses((status = OK, body = DriveReply)))]
async fn delete(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<DriveReply> {
    Ok(Json(DriveReply { drive: control.delete_drive(project, &name).await? }))
}

/// Copy a drive's files, size and region to a new drive.
#[utoipa::path(
    post,
    path = "/drives/{name}/fork",
    request_body = DriveForkRequest,
    responses((status = OK, body = DriveReply)),
)]
async fn fork(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(source): Path<String>,
    Body(request): Body<DriveForkRequest>,
) -> Answer<DriveReply> {
    check_project(&project, "projectId", request.project_id.as_deref())?;
    Ok(Json(DriveReply { drive: control.fork_drive(project, &source, request.name).await? }))
}

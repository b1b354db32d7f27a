//! The project that the key is for.

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_wire::{ProjectReply, ProjectRequest};
use utoipa_axum::routes;

use super::Routes;
use crate::Shared;
use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::Body;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get, update))
}

/// Get the project and its settings.
#[utoipa::path(get, path = "/forkyard/v1/project", responses((status = OK, body = ProjectReply)))]
async fn get(State(control): State<Shared>, Extension(project): Caller) -> Json<ProjectReply> {
    Json(control.project(project))
}

/// Change the project's settings.
#[utoipa::path(patch, path = "/forkyard/v1/project", request_body = ProjectRequest, responses((status = OK, body = ProjectReply)))]
async fn update(
    State(control): State<Shared>,
    Extension(project): Caller,
    Body(request): Body<ProjectRequest>,
) -> Answer<ProjectReply> {
    Ok(Json(control.update_project(project, request).await?))
}

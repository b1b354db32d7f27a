//! Teams, projects and keys.

mod keys;
mod lookup;

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_tenancy::{Projects, Teams};
use forkyard_wire::{
    NewProjectRequest, ProjectId, ProjectList, ProjectReply, ProjectRequest, Role, TeamList, TeamReply,
    TeamRequest,
};
use utoipa_axum::routes;

use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Path};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(update), Role::Admin, AuditAs::Write("project.update"), Repeat::Allowed),
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(create), Role::Owner, AuditAs::Write("project.create"), Repeat::Allowed),
        route(routes!(update_other), Role::Admin, AuditAs::Write("project.update"), Repeat::Allowed),
        route(routes!(list_teams), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(create_team), Role::Operator, AuditAs::Write("team.create"), Repeat::Allowed),
    ])
    .merge(keys::routes())
    .merge(lookup::routes())
}

/// Get the key's own project, with its settings, quotas and usage.
#[utoipa::path(get, path = "/forkyard/v1/project", responses((status = OK, body = ProjectReply)))]
async fn get(State(projects): State<Arc<Projects>>, Extension(project): Caller) -> Answer<ProjectReply> {
    Ok(Json(ProjectReply { project: projects.describe(project).await? }))
}

/// Change the settings and quotas of the key's own project.
#[utoipa::path(patch, path = "/forkyard/v1/project", request_body = ProjectRequest, responses((status = OK, body = ProjectReply)))]
async fn update(
    State(projects): State<Arc<Projects>>,
    Extension(project): Caller,
    Body(request): Body<ProjectRequest>,
) -> Answer<ProjectReply> {
    Ok(Json(ProjectReply { project: projects.update(project.id, request).await? }))
}

/// List the environments within the key's reach.
#[utoipa::path(get, path = "/forkyard/v1/projects", responses((status = OK, body = ProjectList)))]
async fn list(
    State(teams): State<Arc<Teams>>,
    Extension(home): Caller,
    Extension(actor): Acting,
) -> Answer<ProjectList> {
    Ok(Json(ProjectList { projects: teams.projects(home, &actor).await? }))
}

/// Make a project, and get its three environments.
#[utoipa::path(post, path = "/forkyard/v1/projects", request_body = NewProjectRequest, responses((status = OK, body = ProjectList)))]
async fn create(
    State(teams): State<Arc<Teams>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Body(request): Body<NewProjectRequest>,
) -> Answer<ProjectList> {
    Ok(Json(ProjectList { projects: teams.create_project(&home, &actor, request).await? }))
}

/// Change the settings and quotas of any environment within the key's reach.
#[utoipa::path(
    patch,
    path = "/forkyard/v1/projects/{projectId}",
    request_body = ProjectRequest,
    responses((status = OK, body = ProjectReply)),
)]
async fn update_other(
    State(teams): State<Arc<Teams>>,
    State(projects): State<Arc<Projects>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Path(id): Path<ProjectId>,
    Body(request): Body<ProjectRequest>,
) -> Answer<ProjectReply> {
    let project = teams.project_within_reach(&home, &actor, &id).await?;
    Ok(Json(ProjectReply { project: projects.update(project.id, request).await? }))
}

/// List the key's team or, for the operator, every team.
#[utoipa::path(get, path = "/forkyard/v1/teams", responses((status = OK, body = TeamList)))]
async fn list_teams(
    State(teams): State<Arc<Teams>>,
    Extension(home): Caller,
    Extension(actor): Acting,
) -> Answer<TeamList> {
    Ok(Json(TeamList { teams: teams.teams(&home, &actor).await? }))
}

/// Make a team.
#[utoipa::path(post, path = "/forkyard/v1/teams", request_body = TeamRequest, responses((status = OK, body = TeamReply)))]
async fn create_team(State(teams): State<Arc<Teams>>, Body(request): Body<TeamRequest>) -> Answer<TeamReply> {
    Ok(Json(TeamReply { team: teams.create_team(&request.name).await? }))
}

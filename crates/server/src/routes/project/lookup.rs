//! The routes by which Vercel's clients find a team and a project for a stored login. They only ever
//! find the key's own.

use axum::{Extension, Json};
use forkyard_wire::{ProjectId, Role, TeamId};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::auth::{Acting, Caller, check_project, check_team};
use crate::error::Answer;
use crate::extract::Path;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(user), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .may_use_reserve()
            .wrong_method_role(Role::Operator),
        route(routes!(team), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .may_use_reserve()
            .wrong_method_role(Role::Operator),
        route(routes!(project), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .may_use_reserve()
            .wrong_method_role(Role::Operator),
    ])
}

#[derive(Serialize, ToSchema)]
struct UserReply {
    user: User,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct User {
    /// The key's name, or the token's subject.
    username: String,
    default_team_id: TeamId,
    /// Ours: what the key or token may do.
    role: Role,
}

#[derive(Serialize, ToSchema)]
struct FoundTeam {
    id: TeamId,
    slug: String,
}

#[derive(Serialize, ToSchema)]
struct FoundProject {
    id: ProjectId,
    name: String,
}

/// Get the caller's name, team and role.
#[utoipa::path(get, path = "/v2/user", responses((status = OK, body = UserReply)))]
async fn user(Extension(project): Caller, Extension(actor): Acting) -> Json<UserReply> {
    Json(UserReply { user: User { username: actor.name, default_team_id: project.team, role: actor.role } })
}

/// Get the key's team, by its id or its name.
#[utoipa::path(get, path = "/v2/teams/{teamId}", responses((status = OK, body = FoundTeam)))]
async fn team(Extension(project): Caller, Path(given): Path<String>) -> Answer<FoundTeam> {
    check_team(&project, "teamId", Some(&given))?;
    Ok(Json(FoundTeam { id: project.team, slug: project.team_slug }))
}

/// Get the key's project, by its id or its name.
#[utoipa::path(get, path = "/v2/projects/{projectId}", responses((status = OK, body = FoundProject)))]
async fn project(Extension(project): Caller, Path(given): Path<String>) -> Answer<FoundProject> {
    check_project(&project, "projectId", Some(&given))?;
    Ok(Json(FoundProject { id: project.id, name: project.name }))
}

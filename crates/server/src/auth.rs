//! Who is calling: the key decides the project, and the request may only agree with it.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use forkyard_control::Project;
use forkyard_wire::{ApiError, Code};
use serde::Deserialize;

use crate::error::Failure;
use crate::extract::Query;
use crate::{Shared, drain};

/// The project of the request's key.
pub type Caller = Extension<Project>;

/// The names under which clients say which team and project they mean.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    team_id: Option<String>,
    slug: Option<String>,
    project_id: Option<String>,
    project: Option<String>,
}

pub async fn authenticate(
    State(control): State<Shared>,
    scope: Result<Query<Scope>, Failure>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let (_, key) = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| Code::Unauthorized.because("Send a key in the header `Authorization: Bearer KEY`."))?;
    let project = control.authenticate(key.trim()).await?;

    let Query(scope) = scope?;
    let team = [project.team.as_ref(), &project.team_slug];
    agree("teamId", scope.team_id.as_deref(), team)?;
    agree("slug", scope.slug.as_deref(), team)?;
    check_project(&project, "projectId", scope.project_id.as_deref())?;
    check_project(&project, "project", scope.project.as_deref())?;

    request.extensions_mut().insert(project);
    Ok(next.run(request.map(drain::when_dropped)).await)
}

pub fn check_project(project: &Project, field: &str, given: Option<&str>) -> Result<(), ApiError> {
    agree(field, given, [project.id.as_ref(), &project.name])
}

/// A team or a project can be given by its id or by its name.
fn agree(field: &str, given: Option<&str>, [id, name]: [&str; 2]) -> Result<(), ApiError> {
    match given {
        Some(given) if given != id && given != name => {
            Err(Code::Forbidden.because(format_args!("This key is not for that `{field}`. It is for {id}.")))
        }
        _ => Ok(()),
    }
}

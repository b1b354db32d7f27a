//! Who is calling: the key decides the project and the role, and the request may only agree with them.

mod revocable;

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use forkyard_share::Budget;
use forkyard_store::ProjectRecord;
use forkyard_tenancy::{Actor, Authenticator, Trail};
use forkyard_wire::{ApiError, Code, Role};
use serde::Deserialize;

use self::revocable::revocable;
use crate::body;
use crate::connection::ClientConnection;
use crate::error::Failure;
use crate::extract::Query;
use crate::link::Forwarded;
use crate::spec::RouteSpec;

/// The name that Vercel's clients use when they were given no project. It stands for the key's own.
const ANY_PROJECT: &str = "vercel-sandbox-default-project";

/// The project of the request's key.
pub type Caller = Extension<ProjectRecord>;

/// The request's key, or the subject of its OIDC token.
pub type Acting = Extension<Actor>;

/// The request's entry in the audit log.
pub type Audited = Extension<Trail>;

/// The names under which clients say which team and project they mean.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    team_id: Option<String>,
    slug: Option<String>,
    project_id: Option<String>,
    project: Option<String>,
    /// It makes a GET start a session.
    resume: Option<String>,
}

pub async fn authenticate(
    (State(authenticator), State(budget)): (State<Arc<Authenticator>>, State<Budget>),
    Extension(spec): Extension<RouteSpec>,
    Extension(trail): Audited,
    Extension(connection): Extension<ClientConnection>,
    scope: Result<Query<Scope>, Failure>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let (_, key) = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| Code::Unauthorized.because("Send a key in the header `Authorization: Bearer KEY`."))?;
    let (project, actor) = match authenticator.authenticate(key.trim()).await {
        Ok(caller) => caller,
        Err(refusal) => {
            trail.by_lapsed(key.trim()).await;
            return Err(refusal.into());
        }
    };
    trail.by(&project, &actor);
    // From here on, a refusal reaches even a caller who is still uploading.
    let account = budget.account(&project.id);
    let (mut request, guard) =
        body::limit(request.map(|body| revocable(body, &actor)), spec.upload_timeout, &account);

    let Query(scope) = scope?;
    check_team(&project, "teamId", scope.team_id.as_deref())?;
    check_team(&project, "slug", scope.slug.as_deref())?;
    check_project(&project, "projectId", scope.project_id.as_deref())?;
    check_project(&project, "project", scope.project.as_deref())?;
    actor.require(spec.role)?;
    if scope.resume.is_some_and(|resume| resume != "false") {
        actor.require(Role::Run)?;
    }
    trail.admit(&project, &actor).await?;

    if spec.may_use_reserve {
        connection.charge_or_use_reserve(&account)?;
    } else {
        connection.charge(&account)?;
    }
    if spec.upload_timeout.is_some() {
        connection.charge_upload()?;
    }

    let is_placed = request.extensions().get::<Forwarded>().is_some_and(|forwarded| forwarded.hops > 0);
    request.extensions_mut().insert(ProjectRecord { is_placed, ..project });
    request.extensions_mut().insert(actor.clone());
    tokio::select! {
        biased;
        refusal = actor.revoked() => Err(refusal.into()),
        response = next.run(request) => match guard.refusal() {
            Some(refusal) => Err(refusal.into()),
            None => Ok(response.map(|body| revocable(body, &actor))),
        },
    }
}

pub fn check_team(project: &ProjectRecord, field: &str, given: Option<&str>) -> Result<(), ApiError> {
    agree("team", field, given, [project.team.as_ref(), &project.team_slug], &project.aliases.team)
}

pub fn check_project(project: &ProjectRecord, field: &str, given: Option<&str>) -> Result<(), ApiError> {
    let given = given.filter(|given| *given != ANY_PROJECT);
    agree("project", field, given, [project.id.as_ref(), &project.name], &project.aliases.project)
}

/// Nothing is looked up, so the answer cannot depend on whether what was given exists.
fn agree(
    kind: &str,
    field: &str,
    given: Option<&str>,
    [id, name]: [&str; 2],
    aliases: &[String],
) -> Result<(), ApiError> {
    let is_own =
        |given: &str| given == id || given.eq_ignore_ascii_case(name) || aliases.iter().any(|it| it == given);
    if given.map(str::trim).is_none_or(is_own) {
        return Ok(());
    }
    let message = format_args!("This key is not for that `{field}`. It is for the {kind} '{name}' ({id}).");
    Err(Code::Forbidden.because(message))
}

//! Templates.

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_wire::{Role, TemplateList, TemplateReply, TemplateRequest};
use serde_json::Value;
use utoipa_axum::routes;

use crate::Shared;
use crate::auth::{Caller, check_project};
use crate::error::Answer;
use crate::extract::{Body, Path, decode};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(put), Role::Run, AuditAs::Write("template.set"), Repeat::Allowed),
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(delete), Role::Run, AuditAs::Write("template.delete"), Repeat::Allowed)
            .may_use_reserve(),
    ])
    .name_kind("template")
}

/// List templates.
#[utoipa::path(get, path = "/forkyard/v1/templates", responses((status = OK, body = TemplateList)))]
async fn list(State(control): State<Shared>, Extension(project): Caller) -> Answer<TemplateList> {
    Ok(Json(TemplateList { templates: control.templates(&project).await? }))
}

/// Name a snapshot, or build one from steps unless they have been built already. The reply comes when
/// the build is over, and callers with the same steps share one build.
#[utoipa::path(put, path = "/forkyard/v1/templates/{name}", request_body = TemplateRequest, responses((status = OK, body = TemplateReply)))]
async fn put(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(body): Body<Value>,
) -> Answer<TemplateReply> {
    let recipe = body.to_string();
    let request: TemplateRequest = decode(body)?;
    check_project(
        &project,
        "projectId",
        request.sandbox.as_ref().and_then(|sandbox| sandbox.project_id.as_deref()),
    )?;
    Ok(Json(control.put_template(project, name, request, recipe).await?))
}

/// Get a template.
#[utoipa::path(get, path = "/forkyard/v1/templates/{name}", responses((status = OK, body = TemplateReply)))]
async fn get(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<TemplateReply> {
    Ok(Json(TemplateReply { template: control.template(&project, &name).await?, built: None }))
}

/// Delete a template's name. Its snapshot stays until it expires.
#[utoipa::path(delete, path = "/forkyard/v1/templates/{name}", responses((status = OK, body = TemplateReply)))]
async fn delete(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<TemplateReply> {
    Ok(Json(TemplateReply { template: control.delete_template(project, name).await?, built: None }))
}

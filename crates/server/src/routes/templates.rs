//! Templates.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_inspect::{TemplateBuilder, Templates};
use forkyard_wire::{Role, TemplateList, TemplateReply, TemplateRequest};
use serde_json::Value;
use utoipa_axum::routes;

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
async fn list(State(templates): State<Arc<Templates>>, Extension(project): Caller) -> Answer<TemplateList> {
    Ok(Json(TemplateList { templates: templates.list(&project).await? }))
}

/// Name a snapshot, or build one from steps unless they have been built already. The reply comes when
/// the build is over, and callers with the same steps share one build.
#[utoipa::path(put, path = "/forkyard/v1/templates/{name}", request_body = TemplateRequest, responses((status = OK, body = TemplateReply)))]
async fn put(
    State(template_builder): State<Arc<TemplateBuilder>>,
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
    let (template, built) = template_builder.put(project, name, request.into_spec()?, recipe).await?;
    Ok(Json(TemplateReply { template, built: Some(built) }))
}

/// Get a template.
#[utoipa::path(get, path = "/forkyard/v1/templates/{name}", responses((status = OK, body = TemplateReply)))]
async fn get(
    State(templates): State<Arc<Templates>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<TemplateReply> {
    Ok(Json(TemplateReply { template: templates.get(&project, &name).await?, built: None }))
}

/// Delete a template's name. Its snapshot stays until it expires.
#[utoipa::path(delete, path = "/forkyard/v1/templates/{name}", responses((status = OK, body = TemplateReply)))]
async fn delete(
    State(templates): State<Arc<Templates>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<TemplateReply> {
    Ok(Json(TemplateReply { template: templates.delete(project, name).await?, built: None }))
}

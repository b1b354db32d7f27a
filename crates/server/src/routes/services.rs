//! A sandbox's services, one at a time. `__services` replaces them all.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::ServiceCatalog;
use forkyard_wire::{Role, ServiceList, ServiceSpec};
use utoipa_axum::routes;

use crate::auth::{Audited, Caller};
use crate::error::Answer;
use crate::extract::{Body, Path};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(set), Role::Run, AuditAs::Write("service.set"), Repeat::Allowed),
        route(routes!(delete), Role::Run, AuditAs::Write("service.delete"), Repeat::Allowed)
            .may_use_reserve(),
    ])
    .name_kind("sandbox")
}

/// List a sandbox's services, with the state of each. It neither wakes nor resumes the sandbox.
#[utoipa::path(get, path = "/forkyard/v1/sandboxes/{name}/services", responses((status = OK, body = ServiceList)))]
async fn list(
    State(catalog): State<Arc<ServiceCatalog>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<ServiceList> {
    Ok(Json(ServiceList { services: catalog.list(&project, &name).await? }))
}

/// Add a service, or replace the one with its name. In a running sandbox it starts at once.
#[utoipa::path(post, path = "/forkyard/v1/sandboxes/{name}/services", request_body = ServiceSpec, responses((status = OK, body = ServiceList)))]
async fn set(
    State(catalog): State<Arc<ServiceCatalog>>,
    Extension(project): Caller,
    Extension(trail): Audited,
    Path(name): Path<String>,
    Body(spec): Body<ServiceSpec>,
) -> Answer<ServiceList> {
    let service = spec.name.clone();
    let services = catalog.set(project, name, spec).await?;
    trail.concerning("service", &service);
    Ok(Json(ServiceList { services }))
}

/// End a service, and start it no more.
#[utoipa::path(delete, path = "/forkyard/v1/sandboxes/{name}/services/{service}", responses((status = OK, body = ServiceList)))]
async fn delete(
    State(catalog): State<Arc<ServiceCatalog>>,
    Extension(project): Caller,
    Path((name, service)): Path<(String, String)>,
) -> Answer<ServiceList> {
    Ok(Json(ServiceList { services: catalog.remove(project, name, service).await? }))
}

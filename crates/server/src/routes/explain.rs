//! Why a command or a sandbox failed.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_inspect::{Bundler, Explainer};
use forkyard_wire::{BundleQuery, ExplainQuery, Explanation, Role};
use serde_json::Value;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::{Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(explain), Role::Read, AuditAs::Read("sandbox.explain"), Repeat::Allowed),
        route(routes!(bundle), Role::Read, AuditAs::Read("sandbox.explain"), Repeat::Allowed),
    ])
    .name_kind("sandbox")
}

/// Explain a command, or the last thing that went wrong in a sandbox.
#[utoipa::path(
    get,
    path = "/forkyard/v1/sandboxes/{name}/explanation",
    params(ExplainQuery),
    responses((status = OK, body = Explanation)),
)]
async fn explain(
    State(explainer): State<Arc<Explainer>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Query(query): Query<ExplainQuery>,
) -> Answer<Explanation> {
    Ok(Json(explainer.explain(&project, &name, &query).await?))
}

/// Get an explanation with versions, states, limits and usage, as a report to share.
#[utoipa::path(
    get,
    path = "/forkyard/v1/sandboxes/{name}/explanation/bundle",
    params(ExplainQuery, BundleQuery),
    responses((status = OK, body = Object)),
)]
async fn bundle(
    State(bundler): State<Arc<Bundler>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Query(query): Query<ExplainQuery>,
    Query(wanted): Query<BundleQuery>,
) -> Answer<Value> {
    Ok(Json(bundler.bundle(&project, &name, &query, wanted).await?))
}

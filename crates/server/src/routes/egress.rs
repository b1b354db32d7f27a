//! The project's ceiling and secrets, the record of connections, and the keys of forward tokens.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json, Router, routing};
use forkyard_sandbox::ConnectionLog;
use forkyard_tenancy::{EgressRules, TokenIssuer};
use forkyard_wire::{
    CeilingReply, ConnectionList, ConnectionQuery, PolicyRequest, Role, SecretList, SecretReply,
    SecretRequest, SessionId,
};
use serde_json::{Value, json};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::{Body, Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};
use crate::state::AppState;

const KEY_SET: &str = "/.well-known/jwks";

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(get_ceiling), Role::Admin, AuditAs::Routine, Repeat::Allowed),
        route(routes!(set_ceiling), Role::Admin, AuditAs::Write("ceiling.set"), Repeat::Allowed),
        route(routes!(delete_ceiling), Role::Admin, AuditAs::Write("ceiling.delete"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(list_secrets), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .wrong_method_role(Role::Operator),
        route(routes!(set_secret), Role::Admin, AuditAs::Write("secret.set"), Repeat::Allowed),
        route(routes!(delete_secret), Role::Admin, AuditAs::Write("secret.delete"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(list_connections), Role::Read, AuditAs::Routine, Repeat::Allowed),
    ])
    .name_kind("secret")
}

/// What the receiver of a forwarded request needs to verify its token. It has no key of ours.
pub fn well_known() -> Router<AppState> {
    Router::new()
        .route(KEY_SET, routing::get(key_set))
        .route("/.well-known/openid-configuration", routing::get(discovery))
}

async fn key_set(State(issuer): State<Arc<TokenIssuer>>) -> Answer<Value> {
    Ok(Json(issuer.key_set().await?))
}

async fn discovery(State(issuer): State<Arc<TokenIssuer>>) -> Json<Value> {
    Json(json!({
        "issuer": issuer.url(),
        "jwks_uri": format!("{}{KEY_SET}", issuer.url()),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["RS256"],
    }))
}

/// Get the project's network ceiling.
#[utoipa::path(get, path = "/forkyard/v1/network-ceiling", responses((status = OK, body = CeilingReply)))]
async fn get_ceiling(
    State(rules): State<Arc<EgressRules>>,
    Extension(project): Caller,
) -> Answer<CeilingReply> {
    Ok(Json(rules.ceiling(&project).await?))
}

/// Set the most that any of the project's sandboxes can reach. It is in force before the reply.
#[utoipa::path(put, path = "/forkyard/v1/network-ceiling", request_body = PolicyRequest, responses((status = OK, body = CeilingReply)))]
async fn set_ceiling(
    State(rules): State<Arc<EgressRules>>,
    Extension(project): Caller,
    Body(request): Body<PolicyRequest>,
) -> Answer<CeilingReply> {
    Ok(Json(rules.set_ceiling(project, Some(request)).await?))
}

/// Remove the project's network ceiling.
#[utoipa::path(delete, path = "/forkyard/v1/network-ceiling", responses((status = OK, body = CeilingReply)))]
async fn delete_ceiling(
    State(rules): State<Arc<EgressRules>>,
    Extension(project): Caller,
) -> Answer<CeilingReply> {
    Ok(Json(rules.set_ceiling(project, None).await?))
}

/// List the project's secrets, without their values.
#[utoipa::path(get, path = "/forkyard/v1/secrets", responses((status = OK, body = SecretList)))]
async fn list_secrets(
    State(rules): State<Arc<EgressRules>>,
    Extension(project): Caller,
) -> Answer<SecretList> {
    Ok(Json(SecretList { secrets: rules.secrets(&project).await? }))
}

/// Add or replace a secret. Sandboxes that use it have the new value before the reply.
#[utoipa::path(put, path = "/forkyard/v1/secrets/{name}", request_body = SecretRequest, responses((status = OK, body = SecretReply)))]
async fn set_secret(
    State(rules): State<Arc<EgressRules>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<SecretRequest>,
) -> Answer<SecretReply> {
    Ok(Json(SecretReply { secret: rules.set_secret(project, name, request).await? }))
}

/// Delete a secret, and cut the requests that are under way with it.
#[utoipa::path(delete, path = "/forkyard/v1/secrets/{name}", responses((status = OK, body = SecretReply)))]
async fn delete_secret(
    State(rules): State<Arc<EgressRules>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<SecretReply> {
    Ok(Json(SecretReply { secret: rules.delete_secret(project, name).await? }))
}

/// List the connections and lookups that a session was allowed or denied.
#[utoipa::path(
    get,
    path = "/forkyard/v1/sessions/{sessionId}/connections",
    params(ConnectionQuery),
    responses((status = OK, body = ConnectionList)),
)]
async fn list_connections(
    State(connections): State<Arc<ConnectionLog>>,
    Extension(project): Caller,
    Path(id): Path<SessionId>,
    Query(query): Query<ConnectionQuery>,
) -> Answer<ConnectionList> {
    Ok(Json(connections.list(&project, &id, &query).await?))
}

//! Keys.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_tenancy::Keys;
use forkyard_wire::{KeyId, KeyList, KeyReply, KeyRequest, NewKeyReply, PageQuery, Role};
use utoipa_axum::routes;

use crate::auth::{Acting, Caller};
use crate::error::Answer;
use crate::extract::{Body, Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Admin, AuditAs::Routine, Repeat::Allowed),
        route(routes!(create), Role::Admin, AuditAs::Write("key.create"), Repeat::Allowed),
        route(routes!(revoke), Role::Admin, AuditAs::Write("key.revoke"), Repeat::Allowed).may_use_reserve(),
    ])
}

/// List the keys that this key manages, expired and revoked ones too.
#[utoipa::path(get, path = "/forkyard/v1/keys", params(PageQuery), responses((status = OK, body = KeyList)))]
async fn list(
    State(keys): State<Arc<Keys>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Query(page): Query<PageQuery>,
) -> Answer<KeyList> {
    Ok(Json(keys.list(&home, &actor, &page).await?))
}

/// Make a key, with no higher role, wider reach or longer life than this one's.
#[utoipa::path(post, path = "/forkyard/v1/keys", request_body = KeyRequest, responses((status = OK, body = NewKeyReply)))]
async fn create(
    State(keys): State<Arc<Keys>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Body(request): Body<KeyRequest>,
) -> Answer<NewKeyReply> {
    Ok(Json(keys.create(&home, &actor, request).await?))
}

/// Revoke a key, and cut the requests that are under way with it.
#[utoipa::path(delete, path = "/forkyard/v1/keys/{keyId}", responses((status = OK, body = KeyReply)))]
async fn revoke(
    State(keys): State<Arc<Keys>>,
    Extension(home): Caller,
    Extension(actor): Acting,
    Path(id): Path<KeyId>,
) -> Answer<KeyReply> {
    Ok(Json(KeyReply { key: keys.revoke(home, actor, id).await? }))
}

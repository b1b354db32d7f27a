//! The pools. Like images, they belong to the server rather than to a project.

use axum::Json;
use axum::extract::State;
use forkyard_wire::{Empty, PoolReply, Role, SetAsideList, SetAsideReply, ShrinkReply};
use utoipa_axum::routes;

use crate::Shared;
use crate::error::Answer;
use crate::extract::{Body, Path};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(status), Role::Operator, AuditAs::Routine, Repeat::Allowed),
        route(routes!(shrink), Role::Operator, AuditAs::Write("pool.shrink"), Repeat::Allowed),
        route(routes!(list_set_aside), Role::Operator, AuditAs::Routine, Repeat::Allowed),
        route(
            routes!(delete_set_aside),
            Role::Operator,
            AuditAs::Write("pool.delete_volume"),
            Repeat::Allowed,
        )
        .may_use_reserve(),
    ])
}

/// Get the size and the free space of the pools and of the host's disk.
#[utoipa::path(get, path = "/forkyard/v1/pool", responses((status = OK, body = PoolReply)))]
async fn status(State(control): State<Shared>) -> Answer<PoolReply> {
    Ok(Json(PoolReply { pool: control.pool_status().await? }))
}

/// Return the pools' unused space to the host. Sandboxes keep running.
#[utoipa::path(post, path = "/forkyard/v1/pool/shrink", responses((status = OK, body = ShrinkReply)))]
async fn shrink(State(control): State<Shared>, _: Body<Empty>) -> Answer<ShrinkReply> {
    Ok(Json(control.shrink_pools().await?))
}

/// List the volumes that start-up has set aside.
#[utoipa::path(get, path = "/forkyard/v1/pool/volumes", responses((status = OK, body = SetAsideList)))]
async fn list_set_aside(State(control): State<Shared>) -> Answer<SetAsideList> {
    Ok(Json(SetAsideList { volumes: control.set_aside.list().await? }))
}

/// Delete a volume that start-up has set aside.
#[utoipa::path(delete, path = "/forkyard/v1/pool/volumes/{volumeId}", responses((status = OK, body = SetAsideReply)))]
async fn delete_set_aside(State(control): State<Shared>, Path(id): Path<String>) -> Answer<SetAsideReply> {
    Ok(Json(SetAsideReply { volume: control.set_aside.delete(&id).await? }))
}

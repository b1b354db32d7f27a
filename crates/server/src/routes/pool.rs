//! The pools. Like images, they belong to the server rather than to a project.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use forkyard_storage::{Pools, SetAside};
use forkyard_wire::{Empty, PoolReply, Role, SetAsideList, SetAsideReply, ShrinkReply};
use utoipa_axum::routes;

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
async fn status(State(pools): State<Arc<Pools>>) -> Answer<PoolReply> {
    Ok(Json(PoolReply { pool: pools.status().await? }))
}

/// Return the pools' unused space to the host. Sandboxes keep running.
#[utoipa::path(post, path = "/forkyard/v1/pool/shrink", responses((status = OK, body = ShrinkReply)))]
async fn shrink(State(pools): State<Arc<Pools>>, _: Body<Empty>) -> Answer<ShrinkReply> {
    Ok(Json(pools.shrink().await?))
}

/// List the volumes that start-up has set aside.
#[utoipa::path(get, path = "/forkyard/v1/pool/volumes", responses((status = OK, body = SetAsideList)))]
async fn list_set_aside(State(set_aside): State<Arc<SetAside>>) -> Answer<SetAsideList> {
    Ok(Json(SetAsideList { volumes: set_aside.list().await? }))
}

/// Delete a volume that start-up has set aside.
#[utoipa::path(delete, path = "/forkyard/v1/pool/volumes/{volumeId}", responses((status = OK, body = SetAsideReply)))]
async fn delete_set_aside(
    State(set_aside): State<Arc<SetAside>>,
    Path(id): Path<String>,
) -> Answer<SetAsideReply> {
    Ok(Json(SetAsideReply { volume: set_aside.delete(&id).await? }))
}

//! The nodes of a cluster.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use forkyard_sandbox::Membership;
use forkyard_wire::{NodeList, Role};
use utoipa_axum::routes;

use crate::error::Answer;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([route(routes!(list_nodes), Role::Operator, AuditAs::Routine, Repeat::Allowed)])
}

/// List the nodes that hold a lease. A single server has none.
#[utoipa::path(get, path = "/forkyard/v1/nodes", responses((status = OK, body = NodeList)))]
async fn list_nodes(State(membership): State<Arc<dyn Membership>>) -> Answer<NodeList> {
    Ok(Json(NodeList { nodes: membership.nodes().await? }))
}

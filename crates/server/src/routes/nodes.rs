//! The nodes of a cluster.

use axum::Json;
use axum::extract::State;
use forkyard_wire::NodeList;
use utoipa_axum::routes;

use super::Routes;
use crate::Shared;
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_nodes))
}

/// List the nodes that hold a lease. A single server has none.
#[utoipa::path(get, path = "/forkyard/v1/nodes", responses((status = OK, body = NodeList)))]
async fn list_nodes(State(control): State<Shared>) -> Answer<NodeList> {
    Ok(Json(control.nodes().await?))
}

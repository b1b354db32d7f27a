//! The nodes of a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: NodeId,
    /// Its host's name.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: String,
    pub state: NodeState,
    pub running_sandboxes: u32,
    /// How much of its capacity is used.
    pub load_percent: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Starting,
    /// Only in this state is it given new sandboxes.
    Ready,
    Draining,
}

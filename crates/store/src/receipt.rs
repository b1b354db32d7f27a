//! Receipts: what requests with an idempotency key did.

use forkyard_model::{CommandId, ProjectId, SessionId};
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::statement::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// A fingerprint of the project and the key.
    pub id: String,
    /// Whose storage it counts as.
    #[serde(default)]
    pub project: Option<ProjectId>,
    /// A fingerprint of the request.
    pub request: String,
    pub effect: Effect,
    pub created_at: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Effect {
    /// Those that the request started.
    pub sessions: Vec<SessionId>,
    pub command: Option<CommandId>,
}

impl Record for Receipt {
    const TABLE: &'static str = "receipts";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("created_at", Value::number(self.created_at))]
    }
}

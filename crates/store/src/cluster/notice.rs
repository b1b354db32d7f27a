//! Notices: what one node needs others to do. A notice is done with once each node has acted or lost its lease.

use forkyard_model::{DriveId, NodeId, ProjectId, SessionId, SnapshotId};
use serde::{Deserialize, Serialize};

use super::lease::MEMBERS;
use crate::statement::{Statement, Value};
use crate::{Batch, Error, Store, random_hex};

const TABLE: &str = "notices";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// Cut what is under way with the key that has this hash.
    Revoked(String),
    /// Put the project's ceiling and secrets in force.
    Rules(ProjectId),
    /// Deliver to the webhooks that are now on record, and no others.
    Webhooks,
    /// Store what a writer has put on this drive so far.
    SaveDrive(DriveId),
    /// Store a running session's files as a layer with this id.
    #[serde(rename = "Still")]
    SaveView(SessionId, SnapshotId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NoticeId(String);

impl NoticeId {
    pub fn random() -> Self {
        Self(random_hex::<12>())
    }
}

impl Batch {
    /// Posts a notice to one node, or to all.
    pub fn post(self, id: &NoticeId, notice: &Notice, to: Option<&NodeId>) -> Self {
        let sql = "INSERT INTO notices SELECT $1, id, $2 FROM nodes WHERE $3 IN ('', id) FOR KEY SHARE";
        let values = [Value::text(&id.0), Value::json(&(id, notice)), Value::optional(to)];
        self.with(Statement::turn_at(MEMBERS)).with(Statement::new(sql, values))
    }

    /// Takes a notice away from one node, or from all.
    pub fn dismiss(self, id: &NoticeId, from: Option<&NodeId>) -> Self {
        let sql = "DELETE FROM notices WHERE id = $1 AND $2 IN ('', node)";
        self.with(Statement::new(sql, [Value::text(&id.0), Value::optional(from)]))
    }
}

impl Store {
    pub async fn notices(&self, node: &NodeId) -> Result<Vec<(NoticeId, Notice)>, Error> {
        let statement = Statement::new("SELECT record FROM notices WHERE node = $1", [Value::text(node)]);
        self.database.list(TABLE, statement, |row| row.record(0)).await
    }

    pub async fn is_posted(&self, id: &NoticeId) -> Result<bool, Error> {
        let statement = Statement::new("SELECT id FROM notices WHERE id = $1 LIMIT 1", [Value::text(&id.0)]);
        Ok(self.database.find(TABLE, statement).await?.is_some())
    }
}

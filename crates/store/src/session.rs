//! Sessions.

use forkyard_model::{
    Engine, NetworkPolicy, NodeId, ProjectId, SandboxId, SessionEnd, SessionId, SessionState, SnapshotId,
    StopIntent,
};
use forkyard_protocol::Slot;
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Attachment, Error, Machine, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionRecord {
    /// Also the name of its disk.
    pub id: SessionId,
    pub project: ProjectId,
    pub sandbox: SandboxId,
    pub sandbox_name: String,
    /// Absent on a single server.
    pub node: Option<NodeId>,
    pub slot: Slot,
    pub machine: Machine,
    #[serde(default)]
    pub engine: Engine,
    pub source_snapshot: Option<SnapshotId>,
    /// How much of the disk limit the source snapshot had used.
    pub inherited_bytes: u64,
    #[serde(default)]
    pub drives: Vec<Attachment>,
    pub vcpus: u32,
    pub memory_bytes: u64,
    /// The CPU time that its slot had used as a prepared sandbox.
    #[serde(default)]
    pub idle_cpu_ms: u64,
    pub region: String,
    pub policy: Option<NetworkPolicy>,
    pub timeout: u64,
    pub created_at: u64,
    pub started_at: u64,
    pub updated_at: u64,
    /// The keeper's epoch when it started.
    pub epoch: String,
    /// Its sandbox was given another snapshot to resume from, which an automatic one must not replace.
    pub superseded: bool,
    /// Its guest came from its source snapshot's memory.
    #[serde(default)]
    pub is_restored: bool,
    /// Whether the gateway translates its guest's address.
    #[serde(default)]
    pub has_translated_link: bool,
    /// Its slot may have more memory than its limit, since that is being saved.
    #[serde(default)]
    pub has_memory_loan: bool,
    /// The snapshot, with memory, that it is stopping at. Its disk is of no further use.
    pub saved_as: Option<SnapshotId>,
    /// Only the lifecycle changes it, by way of [`forkyard_model::transition`].
    #[serde(flatten)]
    pub state: SessionState,
}

impl SessionRecord {
    /// Why and how it stops, once that has been asked.
    pub fn stop(&self) -> Option<StopIntent> {
        self.state.intent()
    }

    pub fn stopped(&self) -> Option<&SessionEnd> {
        self.state.end()
    }

    pub fn deadline(&self) -> u64 {
        self.started_at + self.timeout
    }
}

impl Record for SessionRecord {
    const TABLE: &'static str = "sessions";
    type Id = SessionId;

    fn id(&self) -> &SessionId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("project", Value::text(&self.project)),
            ("sandbox", Value::text(&self.sandbox)),
            ("node", Value::optional(self.node.as_ref())),
            ("vcpus", Value::number(self.vcpus)),
            ("created_at", Value::number(self.created_at)),
            ("stopped_at", Value::number(self.stopped().map_or(0, |stopped| stopped.at))),
        ]
    }
}

impl Store {
    pub async fn sessions_of(&self, sandbox: &SandboxId) -> Result<Vec<SessionRecord>, Error> {
        self.select().equal("sandbox", sandbox).all().await
    }

    pub async fn unfinished_sessions(&self, node: Option<&NodeId>) -> Result<Vec<SessionRecord>, Error> {
        self.select().filter("stopped_at = 0 AND node = ?", [Value::optional(node)]).all().await
    }

    pub async fn all_unfinished_sessions(&self) -> Result<Vec<SessionRecord>, Error> {
        self.select().filter("stopped_at = 0", []).all().await
    }
}

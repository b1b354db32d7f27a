//! Commands. Their output is kept in files, and their `env` is not kept at all.

use forkyard_model::{CommandId, EndReason, SessionId};
use forkyard_protocol::keeper::{DiskUse, Load};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Page, PageRequest, Record, Sealed, ServiceVersion, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandRecord {
    pub id: CommandId,
    pub session: SessionId,
    pub program: String,
    /// Sealed to the command's id. The SDKs pass environment values here when they run as another user.
    pub args: Sealed,
    pub cwd: String,
    /// Its caller asked to wait for it.
    pub waited: bool,
    pub started_at: u64,
    pub timeout: Option<u64>,
    /// The size of its spool file when this was written.
    pub stored_bytes: u64,
    /// Output was dropped at the limit.
    pub truncated: bool,
    pub ending: Option<Ending>,
    #[serde(default)]
    pub evidence: Evidence,
    /// What it is a run of.
    pub service: Option<ServiceVersion>,
    /// If it carries on from saved memory: the id under which it was first started.
    pub continues: Option<CommandId>,
}

impl CommandRecord {
    /// The id that its agent knows it by.
    pub fn first_id(&self) -> &CommandId {
        self.continues.as_ref().unwrap_or(&self.id)
    }
}

/// What may explain a command's end. Anything in it can be absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// When the server learned of the end.
    pub ended_at: Option<u64>,
    /// As its agent counted them, like the next.
    pub memory_kills: Option<u32>,
    pub refused_forks: Option<u32>,
    /// Taken while it ran, oldest first.
    pub readings: Vec<Reading>,
    pub at_failure: Option<Reading>,
    /// The session's last reading before it began.
    pub before: Option<Reading>,
    /// Another command ended between that reading and its start.
    #[serde(default)]
    pub follows_another: bool,
    /// Another command ran at the same time.
    #[serde(default)]
    pub overlapped: bool,
    /// At its failure.
    pub storage: Option<StorageRoom>,
    pub output_cut: Option<OutputCut>,
}

/// How many more bytes a project could write.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StorageRoom {
    /// Within its quota, if it has one.
    pub quota: Option<u64>,
    /// Within its share of the pool.
    pub share: u64,
}

/// Why the rest of a command's output was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutputCut {
    SessionLimit,
    ProjectQuota,
    HostDisk,
}

/// The host's gauges for the whole sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub at: u64,
    pub load: Load,
    pub disk: DiskUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub reason: EndReason,
    pub exit_code: u8,
    pub signal: Option<u8>,
    pub duration_ms: u64,
}

impl Record for CommandRecord {
    const TABLE: &'static str = "commands";
    type Id = CommandId;

    fn id(&self) -> &CommandId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("session", Value::text(&self.session)),
            ("started_at", Value::number(self.started_at)),
            ("ended", Value::number(self.ending.is_some())),
        ]
    }
}

impl Store {
    pub async fn commands(
        &self,
        session: &SessionId,
        page: PageRequest<'_>,
    ) -> Result<Page<CommandRecord>, Error> {
        self.select().equal("session", session).page("started_at", page).await
    }

    pub async fn unfinished_commands(&self, session: &SessionId) -> Result<Vec<CommandRecord>, Error> {
        self.select().equal("session", session).filter("ended = 0", []).all().await
    }
}

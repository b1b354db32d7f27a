//! Commands. Their output is kept in files, and their environment is not kept at all.

use forkyard_wire::{CommandId, EndReason, SessionId, SortOrder};
use serde::{Deserialize, Serialize};

use crate::batch::Value;
use crate::{Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandRecord {
    pub id: CommandId,
    pub session: SessionId,
    pub program: String,
    pub args: Vec<String>,
    pub cwd: String,
    pub started_at: u64,
    /// The size of its spool file when this was written.
    pub stored_bytes: u64,
    /// Output was dropped at the limit.
    pub truncated: bool,
    pub ending: Option<Ending>,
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
    pub async fn newest_commands(
        &self,
        session: &SessionId,
        count: u32,
    ) -> Result<Vec<CommandRecord>, Error> {
        self.select().equal("session", session).sorted("started_at", SortOrder::Desc).limit(count).all().await
    }

    pub async fn unfinished_commands(&self, session: &SessionId) -> Result<Vec<CommandRecord>, Error> {
        self.select().equal("session", session).filter("ended = 0", []).all().await
    }
}

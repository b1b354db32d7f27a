//! Commands. Their output is kept in files, and their `env` is not kept at all.

use forkyard_wire::{CommandId, EndReason, SessionId};
use serde::{Deserialize, Serialize};

use crate::batch::Value;
use crate::{Error, Page, PageRequest, Record, Sealed, Store};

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

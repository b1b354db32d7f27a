//! What was done to a session from outside, which neither its own record nor its commands' would show.

use forkyard_model::{CommandId, NodeId, SessionId, SnapshotId};
use forkyard_protocol::sharing::Eviction;
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intervention {
    id: String,
    session: SessionId,
    pub at: u64,
    pub act: Act,
}

/// `by` names a key or an OIDC subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Act {
    Signal {
        command: CommandId,
        signal: u8,
        by: String,
    },
    Stop {
        by: String,
    },
    /// `forkyard down`.
    Shutdown,
    /// A new server started, and found the session thus.
    Restart(Found),
    /// Its node was drained.
    Drain,
    /// A node lost its lease, and with it this session or the snapshot that its sandbox was to resume from.
    NodeLoss {
        /// What the sandbox resumes from instead, and when that was taken.
        fallback: Option<(SnapshotId, u64)>,
    },
    /// What it wrote to this drive could not be made into a layer, and stays on its node.
    DrivePinned {
        drive: String,
        node: NodeId,
    },
    /// The same, on record from a release that dropped those writes.
    DriveLoss {
        drive: String,
    },
    /// The keeper ended it, because the host was short and its project held the most.
    Eviction(Eviction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    Running,
    Dead,
    /// The host itself had restarted.
    LostWithHost,
}

impl Intervention {
    /// A caller's repeats share an id, so that they replace one another and the table stays small.
    pub fn new(session: &SessionId, at: u64, act: Act) -> Self {
        let id = match &act {
            Act::Signal { command, signal, .. } => format!("{command}/{signal}"),
            Act::Stop { .. } | Act::Shutdown | Act::Drain => format!("{session}/stop"),
            Act::NodeLoss { .. } => format!("{session}/loss"),
            Act::DrivePinned { drive, .. } | Act::DriveLoss { drive } => format!("{session}/drive/{drive}"),
            Act::Eviction(_) => format!("{session}/eviction"),
            Act::Restart(_) => format!("{session}/{at}"),
        };
        Self { id, session: session.clone(), at, act }
    }
}

impl Record for Intervention {
    const TABLE: &'static str = "interventions";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        let command = if let Act::Signal { command, .. } = &self.act { Some(command) } else { None };
        vec![("session", Value::text(&self.session)), ("command", Value::optional(command))]
    }
}

impl Store {
    /// Those that concern the whole session or this command of it, oldest first.
    pub async fn interventions(
        &self,
        session: &SessionId,
        command: Option<&CommandId>,
    ) -> Result<Vec<Intervention>, Error> {
        let select = self.select().equal("session", session);
        let mut found: Vec<Intervention> =
            select.filter("command IN ('', ?)", [Value::optional(command)]).all().await?;
        found.sort_by_key(|intervention| intervention.at);
        Ok(found)
    }
}

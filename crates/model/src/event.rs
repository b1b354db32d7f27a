//! Events: what happened to a project's sandboxes, sessions, commands and snapshots.

use std::fmt;

use serde::de::{IntoDeserializer, value};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::{
    ApiError, CommandId, EndReason, Engine, Pagination, SessionId, SnapshotId, SnapshotOrigin, SortOrder,
    StopReason, check,
};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u64 = 1000;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// A project's events are numbered from 1 without a gap, in the order in which they took effect.
    pub id: u64,
    pub at: u64,
    #[serde(rename = "type")]
    pub kind: EventType,
    /// The sandbox's name. Only a snapshot that has outlived its sandbox has none.
    pub sandbox: Option<String>,
    pub session_id: Option<SessionId>,
    pub command_id: Option<CommandId>,
    pub snapshot_id: Option<SnapshotId>,
    pub data: EventData,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub enum EventType {
    #[serde(rename = "sandbox.created")]
    SandboxCreated,
    #[serde(rename = "sandbox.held")]
    SandboxHeld,
    #[serde(rename = "sandbox.released")]
    SandboxReleased,
    #[serde(rename = "sandbox.deleted")]
    SandboxDeleted,
    #[serde(rename = "session.started")]
    SessionStarted,
    #[serde(rename = "session.paused")]
    SessionPaused,
    #[serde(rename = "session.woken")]
    SessionWoken,
    #[serde(rename = "session.stopped")]
    SessionStopped,
    #[serde(rename = "command.ended")]
    CommandEnded,
    #[serde(rename = "snapshot.created")]
    SnapshotCreated,
    #[serde(rename = "snapshot.deleted")]
    SnapshotDeleted,
}

impl fmt::Display for EventType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Each field belongs to the types that it names.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventData {
    /// `sandbox.created`: the name of the sandbox that it is a fork of.
    pub forked_from: Option<String>,
    /// `sandbox.created`, `session.started` and `snapshot.created`: the snapshot that its files began as.
    pub source_snapshot_id: Option<SnapshotId>,
    /// `session.started`.
    pub engine: Option<Engine>,
    /// `session.stopped`.
    pub reason: Option<StopReason>,
    /// `command.ended`.
    pub exit_code: Option<u8>,
    /// `command.ended`.
    pub end_reason: Option<EndReason>,
    /// `command.ended` and `session.stopped`.
    pub duration_ms: Option<u64>,
    /// `snapshot.created`.
    pub origin: Option<SnapshotOrigin>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventList {
    pub events: Vec<Event>,
    pub pagination: Pagination,
}

/// Which events to list or follow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// Only those of the sandboxes that had this name.
    pub sandbox: Option<String>,
    /// Only those of these types, with commas between.
    #[serde(rename = "type")]
    pub types: Option<String>,
    /// Only those after the event with this id. 0 stands for all that are still kept.
    pub after: Option<u64>,
}

impl EventQuery {
    /// Empty for all.
    pub fn kinds(&self) -> Result<Vec<EventType>, ApiError> {
        let mut kinds = Vec::new();
        for name in self.types.iter().flat_map(|types| types.split(',')) {
            let kind = EventType::deserialize(name.trim().to_lowercase().into_deserializer());
            let kind = kind.map_err(|error: value::Error| ApiError::invalid("type", error))?;
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        Ok(kinds)
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct EventPage {
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
    /// The oldest come first by default.
    #[param(inline)]
    pub sort_order: Option<SortOrder>,
}

impl EventPage {
    pub fn size(&self) -> Result<u32, ApiError> {
        check::within("limit", self.limit.map(u64::from), 1..=MAX_PAGE_SIZE)?;
        Ok(self.limit.unwrap_or(DEFAULT_PAGE_SIZE))
    }
}

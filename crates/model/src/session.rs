//! A session's states, and the one function that leads from each to the next.
//!
//! ```text
//! Starting ──Started──▶ Running ──StopRequested──▶ Stopping ──Halted──▶ Stopped
//!                       │ ▲  │                         │                    ▲
//!                Paused │ │  └─────────────────────────┴───Deleted, Lost────┘
//!                       ▼ │ Woken
//!                       Paused, which ends in the same ways as Running
//! ```

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CreationMethod, SnapshotId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionStatus {
    Running,
    Stopping,
    Snapshotting,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StopReason {
    Requested,
    Snapshot,
    Timeout,
    /// The sandbox's processes died without being asked to.
    Exited,
    /// The host ended it for want of memory: at its limit if it has a kernel of its own, or when the host ran short.
    Memory,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NetworkTransfer {
    pub ingress: u64,
    pub egress: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredState", into = "StoredState")]
pub enum SessionState {
    /// Its guest is booting. A session is not on record until it runs.
    Starting,
    Running,
    /// Its processes are frozen. Vercel's clients see it as running.
    Paused {
        since: u64,
    },
    /// On record before the guest is halted, so that a stop can be finished after a crash.
    Stopping(StopIntent),
    Stopped {
        /// Absent if its sandbox was deleted while it ran.
        intent: Option<StopIntent>,
        end: SessionEnd,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionEvent {
    Started {
        at: u64,
    },
    Paused {
        at: u64,
    },
    Woken {
        at: u64,
    },
    StopRequested(StopIntent),
    /// Its guest is gone, and its disk has been kept or dropped as the stop asked.
    Halted(SessionEnd),
    /// Its guest is gone, and its sandbox is being deleted.
    Deleted(SessionEnd),
    /// Its node left the cluster, and took the disk along.
    Lost {
        at: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopIntent {
    pub reason: StopReason,
    pub requested_at: u64,
    /// Absent if the disk is to be dropped.
    pub keep: Option<KeepDisk>,
}

/// How to keep a disk as a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeepDisk {
    pub method: CreationMethod,
    /// 0 for no end.
    pub lifetime: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionEnd {
    pub at: u64,
    pub cpu_ms: u64,
    pub transfer: NetworkTransfer,
    pub snapshot: Option<SnapshotId>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{event:?} cannot follow {state:?}")]
pub struct InvalidTransition {
    state: Box<SessionState>,
    event: Box<SessionEvent>,
}

pub fn transition(state: &SessionState, event: SessionEvent) -> Result<SessionState, InvalidTransition> {
    use SessionEvent::{Deleted, Halted, Lost, Started, StopRequested, Woken};
    use SessionState::{Paused, Running, Starting, Stopped, Stopping};

    Ok(match (state, event) {
        (Starting, Started { .. }) => Running,
        (Running, SessionEvent::Paused { at }) => Paused { since: at },
        (Paused { since }, SessionEvent::Paused { .. }) => Paused { since: *since },
        (Running | Paused { .. }, Woken { .. }) => Running,
        (Running | Paused { .. }, StopRequested(intent)) => Stopping(intent),
        // The first request decides why it stops, and what becomes of its disk.
        (Stopping(first), StopRequested(_)) => Stopping(*first),
        (Stopping(intent), Halted(end)) if intent.keep.is_some() || end.snapshot.is_none() => {
            Stopped { intent: Some(*intent), end }
        }
        (Running | Paused { .. } | Stopping(_), Deleted(end)) if end.snapshot.is_none() => {
            Stopped { intent: state.intent(), end }
        }
        (Running | Paused { .. } | Stopping(_), Lost { at }) => Stopped {
            intent: Some(StopIntent { reason: StopReason::Exited, requested_at: at, keep: None }),
            end: SessionEnd { at, ..SessionEnd::default() },
        },
        (_, event) => return Err(InvalidTransition { state: state.clone().into(), event: event.into() }),
    })
}

impl SessionState {
    pub fn intent(&self) -> Option<StopIntent> {
        match self {
            Self::Starting | Self::Running | Self::Paused { .. } => None,
            Self::Stopping(intent) => Some(*intent),
            Self::Stopped { intent, .. } => *intent,
        }
    }

    pub fn end(&self) -> Option<&SessionEnd> {
        match self {
            Self::Stopped { end, .. } => Some(end),
            Self::Starting | Self::Running | Self::Paused { .. } | Self::Stopping(_) => None,
        }
    }

    pub fn paused_at(&self) -> Option<u64> {
        if let Self::Paused { since } = self { Some(*since) } else { None }
    }

    pub fn status(&self) -> SessionStatus {
        match self {
            Self::Starting | Self::Running | Self::Paused { .. } => SessionStatus::Running,
            Self::Stopping(StopIntent { reason: StopReason::Snapshot, .. }) => SessionStatus::Snapshotting,
            Self::Stopping(_) => SessionStatus::Stopping,
            Self::Stopped { .. } => SessionStatus::Stopped,
        }
    }
}

impl SessionEvent {
    pub fn time(&self) -> u64 {
        match self {
            Self::Started { at } | Self::Paused { at } | Self::Woken { at } | Self::Lost { at } => *at,
            Self::StopRequested(intent) => intent.requested_at,
            Self::Halted(end) | Self::Deleted(end) => end.at,
        }
    }
}

/// A state as the records of every format hold it.
#[derive(Serialize, Deserialize)]
struct StoredState {
    stop: Option<StopIntent>,
    stopped: Option<SessionEnd>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    paused_at: Option<u64>,
}

impl From<StoredState> for SessionState {
    fn from(StoredState { stop, stopped, paused_at }: StoredState) -> Self {
        match (stop, stopped) {
            (None, None) => paused_at.map_or(Self::Running, |since| Self::Paused { since }),
            (Some(intent), None) => Self::Stopping(intent),
            (intent, Some(end)) => Self::Stopped { intent, end },
        }
    }
}

impl From<SessionState> for StoredState {
    fn from(state: SessionState) -> Self {
        Self { stop: state.intent(), stopped: state.end().cloned(), paused_at: state.paused_at() }
    }
}

#[cfg(test)]
mod tests;

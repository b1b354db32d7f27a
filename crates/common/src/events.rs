//! Adding to a batch the event that tells of its change, so that neither is committed without the other.

use forkyard_model::{Event, EventData, EventType, ProjectId, StopReason};
use forkyard_store::{Batch, CommandRecord, SandboxRecord, SessionRecord, SnapshotRecord};

use crate::clock;

pub trait WithEvents {
    fn sandbox_created(self, sandbox: &SandboxRecord) -> Self;
    /// For the types that have no data.
    fn sandbox_changed(self, kind: EventType, sandbox: &SandboxRecord) -> Self;
    fn session_started(self, session: &SessionRecord) -> Self;
    /// For the types that have no data.
    fn session_changed(self, kind: EventType, session: &SessionRecord) -> Self;
    fn session_stopped(self, session: &SessionRecord) -> Self;
    /// Adds nothing while the command runs.
    fn command_ended(self, project: &ProjectId, sandbox: &str, command: &CommandRecord) -> Self;
    fn snapshot_created(self, sandbox: &str, snapshot: &SnapshotRecord) -> Self;
    fn snapshot_deleted(self, sandbox: Option<&str>, snapshot: &SnapshotRecord) -> Self;
}

impl WithEvents for Batch {
    fn sandbox_created(self, sandbox: &SandboxRecord) -> Self {
        let data = EventData {
            forked_from: sandbox.lineage.as_ref().map(|lineage| lineage.parent.clone()),
            source_snapshot_id: sandbox.current_snapshot.clone(),
            ..EventData::default()
        };
        self.tell(&sandbox.project, &event(EventType::SandboxCreated, Some(&sandbox.name), data))
    }

    fn sandbox_changed(self, kind: EventType, sandbox: &SandboxRecord) -> Self {
        self.tell(&sandbox.project, &event(kind, Some(&sandbox.name), EventData::default()))
    }

    fn session_started(self, session: &SessionRecord) -> Self {
        let data = EventData {
            engine: Some(session.engine),
            source_snapshot_id: session.source_snapshot.clone(),
            ..EventData::default()
        };
        self.tell(&session.project, &of_session(EventType::SessionStarted, session, data))
    }

    fn session_changed(self, kind: EventType, session: &SessionRecord) -> Self {
        self.tell(&session.project, &of_session(kind, session, EventData::default()))
    }

    fn session_stopped(self, session: &SessionRecord) -> Self {
        let stopped = session.stopped();
        let data = EventData {
            // A deletion records no intent to stop.
            reason: Some(session.stop().map_or(StopReason::Requested, |stop| stop.reason)),
            duration_ms: stopped.map(|stopped| stopped.at.saturating_sub(session.started_at)),
            ..EventData::default()
        };
        let snapshot_id = stopped.and_then(|stopped| stopped.snapshot.clone());
        self.tell(
            &session.project,
            &Event { snapshot_id, ..of_session(EventType::SessionStopped, session, data) },
        )
    }

    fn command_ended(self, project: &ProjectId, sandbox: &str, command: &CommandRecord) -> Self {
        let Some(ending) = command.ending else { return self };
        let data = EventData {
            exit_code: Some(ending.exit_code),
            end_reason: Some(ending.reason),
            duration_ms: Some(ending.duration_ms),
            ..EventData::default()
        };
        let (session_id, command_id) = (Some(command.session.clone()), Some(command.id.clone()));
        self.tell(
            project,
            &Event { session_id, command_id, ..event(EventType::CommandEnded, Some(sandbox), data) },
        )
    }

    fn snapshot_created(self, sandbox: &str, snapshot: &SnapshotRecord) -> Self {
        let data = EventData {
            origin: Some(snapshot.origin),
            source_snapshot_id: snapshot.parent.clone(),
            ..EventData::default()
        };
        self.tell(&snapshot.project, &of_snapshot(EventType::SnapshotCreated, Some(sandbox), snapshot, data))
    }

    fn snapshot_deleted(self, sandbox: Option<&str>, snapshot: &SnapshotRecord) -> Self {
        self.tell(
            &snapshot.project,
            &of_snapshot(EventType::SnapshotDeleted, sandbox, snapshot, EventData::default()),
        )
    }
}

/// The store numbers it.
fn event(kind: EventType, sandbox: Option<&str>, data: EventData) -> Event {
    let sandbox = sandbox.map(str::to_owned);
    Event {
        id: 0,
        at: clock::now(),
        kind,
        sandbox,
        session_id: None,
        command_id: None,
        snapshot_id: None,
        data,
    }
}

fn of_session(kind: EventType, session: &SessionRecord, data: EventData) -> Event {
    Event { session_id: Some(session.id.clone()), ..event(kind, Some(&session.sandbox_name), data) }
}

fn of_snapshot(kind: EventType, sandbox: Option<&str>, snapshot: &SnapshotRecord, data: EventData) -> Event {
    let (session_id, snapshot_id) = (Some(snapshot.session.clone()), Some(snapshot.id.clone()));
    Event { session_id, snapshot_id, ..event(kind, sandbox, data) }
}

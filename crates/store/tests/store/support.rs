//! A fresh store, and records to put in it.

use std::sync::Arc;
use std::time::Duration;

use forkyard_model::{
    CommandId, DriveId, Event, EventType, ImageId, ProjectId, SandboxId, SessionEnd, SessionId, SessionState,
    SnapshotId, SortOrder, TeamId,
};
use forkyard_store::{
    Batch, CommandRecord, DriveRecord, Durability, ImageRecord, PageRequest, ProjectRecord, Receipt, Record,
    SandboxRecord, SessionRecord, SnapshotRecord, Store, WriterRecord,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const FIRST_PAGE: PageRequest = PageRequest { size: 1000, order: SortOrder::Asc, cursor: None };

/// A store with one project and one image. `home` is where its database lives.
pub struct Fixture<H> {
    pub store: Arc<Store>,
    pub project: ProjectRecord,
    pub image: ImageRecord,
    pub home: H,
}

impl<H> Fixture<H> {
    pub async fn around(store: Store, home: H) -> Self {
        let fixture = Self { store: Arc::new(store), project: project(), image: image(), home };
        fixture.commit(Batch::new().put(&fixture.project).put(&fixture.image)).await;
        fixture
    }

    pub async fn commit(&self, batch: Batch) {
        self.store.commit(batch, Durability::Process).await.unwrap();
    }

    pub async fn has<R: Record>(&self, record: &R) -> bool {
        self.store.get::<R>(record.id()).await.unwrap().is_some()
    }

    pub fn sandbox(&self, name: &str) -> SandboxRecord {
        from(json!({
            "id": SandboxId::random(), "project": self.project.id, "name": name,
            "machine": { "image": self.image.id, "cwd": "/" },
            "settings": { "persistent": true, "vcpus": 1, "timeout": 1, "tags": {}, "region": "here" },
            "env": "", "status": "running", "current_session": SessionId::random(), "held": false,
            "totals": { "ingress_bytes": 0, "egress_bytes": 0, "cpu_ms": 0, "duration_ms": 0 },
            "created_at": 1, "updated_at": 1, "status_updated_at": 1,
        }))
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll)
        .await
        .unwrap_or_else(|_| panic!("waited for {what}"));
}

pub fn from<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

pub fn ids<'a, R: Record>(records: impl IntoIterator<Item = &'a R>) -> Vec<&'a str> {
    records.into_iter().map(|record| record.id().as_ref()).collect()
}

pub fn project() -> ProjectRecord {
    from(json!({ "id": ProjectId::random(), "name": "web", "team": TeamId::random(), "team_slug": "acme" }))
}

pub fn image() -> ImageRecord {
    let id = ImageId::random();
    from(
        json!({ "id": id, "digest": id, "user": "", "cwd": "/", "env": {}, "size_bytes": 1, "created_at": 1 }),
    )
}

pub fn session(sandbox: &SandboxRecord) -> SessionRecord {
    from(json!({
        "id": sandbox.current_session, "project": sandbox.project, "sandbox": sandbox.id,
        "sandbox_name": sandbox.name, "slot": 1, "machine": sandbox.machine, "inherited_bytes": 0, "vcpus": 1,
        "memory_bytes": 1, "region": "here", "timeout": 1, "created_at": 1, "started_at": 1, "updated_at": 1,
        "epoch": "", "superseded": false,
    }))
}

pub fn command(session: &SessionRecord) -> CommandRecord {
    from(json!({
        "id": CommandId::random(), "session": session.id, "program": "true", "args": "", "cwd": "/",
        "waited": true, "started_at": 1, "stored_bytes": 0, "truncated": false,
    }))
}

pub fn snapshot(sandbox: &SandboxRecord) -> SnapshotRecord {
    from(json!({
        "id": SnapshotId::random(), "project": sandbox.project, "sandbox": sandbox.id,
        "session": sandbox.current_session, "machine": sandbox.machine, "method": "manual", "origin": "stop",
        "recovered": false, "region": "here", "size_bytes": 1, "measured": true, "lifetime": 0, "pins": [],
        "orphaned": false, "deleted": false, "created_at": 1, "updated_at": 1, "last_used_at": 1,
    }))
}

pub fn drive(project: &ProjectRecord, name: &str) -> DriveRecord {
    let id = DriveId::random();
    from(json!({
        "id": id, "project": project.id, "name": name, "region": "here", "max_bytes": 1, "volume": id,
        "account": { "inherited_bytes": 0, "lent": false, "borrowed": false }, "initialized": true,
        "created_at": 1, "updated_at": 1,
    }))
}

pub fn writer(drive: &DriveRecord, session: &SessionRecord) -> WriterRecord {
    from(json!({
        "drive": drive.id, "session": session.id, "sandbox_name": session.sandbox_name, "node": session.node,
        "slot": session.slot, "volume": drive.volume,
    }))
}

pub fn stopped(session: &SessionRecord) -> SessionRecord {
    let state = SessionState::Stopped { intent: None, end: SessionEnd { at: 2, ..SessionEnd::default() } };
    SessionRecord { state, ..session.clone() }
}

/// The simplest record, since it refers to no other.
pub fn receipt(id: impl ToString, request: impl ToString) -> Receipt {
    Receipt {
        id: id.to_string(),
        project: None,
        request: request.to_string(),
        effect: Default::default(),
        created_at: 1,
    }
}

pub fn event(kind: EventType, sandbox: &str, at: u64) -> Event {
    from(json!({ "id": 0, "at": at, "type": kind, "sandbox": sandbox, "data": {} }))
}

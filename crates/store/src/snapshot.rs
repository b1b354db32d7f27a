//! Snapshots.

use forkyard_model::{
    CreationMethod, ProjectId, SandboxId, SessionId, SnapshotId, SnapshotOrigin, SortOrder,
};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Machine, Record, Sealed, ServiceRecord, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// Also the name of its volume.
    pub id: SnapshotId,
    pub project: ProjectId,
    pub sandbox: SandboxId,
    pub session: SessionId,
    pub parent: Option<SnapshotId>,
    pub machine: Machine,
    pub method: CreationMethod,
    pub origin: SnapshotOrigin,
    /// The host went down under its session, so it may lack the last writes.
    pub recovered: bool,
    pub region: String,
    /// What it inherited plus what its session wrote, until it is measured.
    pub size_bytes: u64,
    pub measured: bool,
    /// Counted from its last use; 0 for no end.
    pub lifetime: u64,
    pub pins: Vec<Pin>,
    /// It would have been deleted with its sandbox, had another not needed it.
    pub orphaned: bool,
    pub deleted: bool,
    /// It was deleted because its only copy went with a node.
    #[serde(default)]
    pub lost: bool,
    pub created_at: u64,
    pub updated_at: u64,
    pub last_used_at: u64,
    pub memory: Option<SavedMemory>,
    pub presets: Option<Presets>,
}

/// Describes the memory in a snapshot's volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedMemory {
    /// Sealed to the snapshot's id.
    pub key: Sealed,
    /// Of its file.
    pub bytes: u64,
    /// How much of the file's attachment lists the running commands. The rest is their output.
    pub list_bytes: u64,
    /// The size of the session that it comes from.
    pub vcpus: u32,
    pub memory_limit: u64,
}

/// What a sandbox that is created from a snapshot begins with, besides its files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presets {
    /// Sealed to the id of the snapshot's sandbox.
    pub env: Sealed,
    pub services: Vec<ServiceRecord>,
    /// A recipe's variables are meant for every sandbox. Any others only go with the processes that need them.
    pub is_from_recipe: bool,
}

/// A reason why a snapshot neither expires nor can be deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pin {
    /// It is held itself.
    Hold,
    /// This sandbox is held, and the snapshot is one of its own or its current one.
    Sandbox(SandboxId),
    Template(String),
}

impl SnapshotRecord {
    pub fn expires_at(&self) -> Option<u64> {
        (self.lifetime != 0 && self.pins.is_empty()).then(|| self.last_used_at + self.lifetime)
    }

    /// Copies of its memory that remain, in a bucket or a backup of the pool, can no longer be read.
    pub fn mark_deleted(&mut self, now: u64) {
        (self.deleted, self.updated_at, self.memory, self.presets) = (true, now, None, None);
    }

    /// Whether it is kept only for the sake of other sandboxes.
    pub fn is_transient(&self) -> bool {
        self.orphaned || self.origin == SnapshotOrigin::Fork
    }

    pub fn is_held(&self) -> bool {
        self.pins.iter().any(|pin| !matches!(pin, Pin::Template(_)))
    }

    /// Taking a pin away restarts the lifetime, so that the snapshot does not expire on the spot.
    pub fn set_pin(&mut self, pin: Pin, pinned: bool, now: u64) {
        match (self.pins.iter().position(|found| *found == pin), pinned) {
            (None, true) => self.pins.push(pin),
            (Some(index), false) => {
                self.pins.remove(index);
                self.last_used_at = now;
            }
            _ => return,
        }
        self.updated_at = now;
    }

    pub fn is_usable(&self, now: u64) -> bool {
        !self.deleted && self.expires_at().is_none_or(|expiry| now < expiry)
    }
}

impl Record for SnapshotRecord {
    const TABLE: &'static str = "snapshots";
    type Id = SnapshotId;

    fn id(&self) -> &SnapshotId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("project", Value::text(&self.project)),
            ("sandbox", Value::text(&self.sandbox)),
            ("parent", Value::optional(self.parent.as_ref())),
            ("image", Value::text(&self.machine.image)),
            ("deleted", Value::number(self.deleted)),
            ("created_at", Value::number(self.created_at)),
            ("expires_at", Value::number(self.expires_at().unwrap_or(u64::MAX))),
        ]
    }
}

impl Store {
    /// A sandbox's snapshots that have not been deleted, newest first.
    pub async fn snapshots_of(&self, sandbox: &SandboxId) -> Result<Vec<SnapshotRecord>, Error> {
        let select = self.select().equal("sandbox", sandbox).filter("deleted = 0", []);
        select.sorted("created_at", SortOrder::Desc).all().await
    }

    pub async fn newest_children(
        &self,
        parent: &SnapshotId,
        count: u32,
    ) -> Result<Vec<SnapshotRecord>, Error> {
        self.select().equal("parent", parent).sorted("created_at", SortOrder::Desc).limit(count).all().await
    }

    pub async fn has_kept_child(&self, parent: &SnapshotId) -> Result<bool, Error> {
        Ok(self
            .select::<SnapshotRecord>()
            .equal("parent", parent)
            .filter("deleted = 0", [])
            .first()
            .await?
            .is_some())
    }

    pub async fn kept_children(&self, parent: &SnapshotId) -> Result<Vec<SnapshotRecord>, Error> {
        self.select().equal("parent", parent).filter("deleted = 0", []).all().await
    }

    pub async fn kept_snapshots(&self) -> Result<Vec<SnapshotRecord>, Error> {
        self.select().filter("deleted = 0", []).all().await
    }

    pub async fn expired_snapshots(&self, now: u64) -> Result<Vec<SnapshotRecord>, Error> {
        self.select().filter("deleted = 0 AND expires_at <= ?", [Value::number(now)]).all().await
    }
}

//! Drives, and what sandboxes and sessions record of them.

use std::collections::BTreeMap;

use forkyard_model::{DriveFilter, DriveId, DriveSort, Mount, NodeId, ProjectId, SessionId, SnapshotId};
use forkyard_protocol::Slot;
use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::{self, MountPath};
use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Batch, Error, Page, PageRequest, Record, Store};

/// What a sandbox mounts in each session.
pub type Mounts = BTreeMap<MountPath, Mount>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DriveRecord {
    pub id: DriveId,
    pub project: ProjectId,
    pub name: String,
    pub region: String,
    pub max_bytes: u64,
    pub parent: Option<DriveId>,
    pub root: Option<DriveId>,
    /// Holds its files on a single server.
    pub volume: VolumeId,
    /// The layer that holds them in a cluster, once it has any.
    pub version: Option<SnapshotId>,
    pub account: DriveAccount,
    /// Whether it, or what it was forked from, has ever had a writer.
    pub initialized: bool,
    pub created_at: u64,
    pub updated_at: u64,
}

/// How a drive's contents differ from what the pool charges to its volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriveAccount {
    /// At least the bytes that it holds and that another volume wrote.
    pub inherited_bytes: u64,
    /// Another volume may hold data that this one wrote.
    pub lent: bool,
    /// In formats 1 and 2: it may have cloned files from another drive since `inherited_bytes` was set.
    pub borrowed: bool,
}

/// One drive in one session. If the mount is read-only, its volume is the session's own frozen copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub drive: DriveId,
    pub mount: storage::DriveMount,
}

impl DriveRecord {
    /// The drive once a version of `bytes` holds its files. Each writer's volume inherits them all.
    pub fn at_version(self, version: SnapshotId, bytes: u64) -> Self {
        Self {
            version: Some(version),
            account: DriveAccount { inherited_bytes: bytes, ..DriveAccount::default() },
            ..self
        }
    }
}

impl Attachment {
    pub fn is_writable(&self) -> bool {
        self.mount.quota.is_some()
    }
}

impl Record for DriveRecord {
    const TABLE: &'static str = "drives";
    type Id = DriveId;

    fn id(&self) -> &DriveId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("project", Value::text(&self.project)),
            ("name", Value::text(&self.name)),
            ("version", Value::optional(self.version.as_ref())),
            ("created_at", Value::number(self.created_at)),
            ("updated_at", Value::number(self.updated_at)),
        ]
    }
}

/// The session that has a drive mounted `read-write`, from before its launch until its end is on record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriterRecord {
    pub drive: DriveId,
    pub session: SessionId,
    pub sandbox_name: String,
    pub node: Option<NodeId>,
    pub slot: Slot,
    pub volume: VolumeId,
}

impl Record for WriterRecord {
    const TABLE: &'static str = "writers";
    type Id = DriveId;

    fn id(&self) -> &DriveId {
        &self.drive
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("session", Value::text(&self.session)), ("node", Value::optional(self.node.as_ref()))]
    }
}

impl Batch {
    pub fn free_drives_of(self, session: &SessionId) -> Self {
        self.with(Statement::new("DELETE FROM writers WHERE session = $1", [Value::text(session)]))
    }
}

impl Store {
    pub async fn drive_named(&self, project: &ProjectId, name: &str) -> Result<Option<DriveRecord>, Error> {
        self.select().equal("project", project).equal("name", name).first().await
    }

    pub async fn drives(
        &self,
        project: &ProjectId,
        query: &DriveFilter,
        page: PageRequest<'_>,
    ) -> Result<Page<DriveRecord>, Error> {
        let column = match query.sort_by {
            DriveSort::CreatedAt => "created_at",
            DriveSort::UpdatedAt => "updated_at",
            DriveSort::Name => "name",
        };
        let select = self.select().equal("project", project);
        select.name_starts(query.name_prefix.as_deref()).page(column, page).await
    }
}

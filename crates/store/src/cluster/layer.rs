//! Layers: the objects in the bucket, and those that are yet to be put there.
//!
//! A layer's record is committed before its object is written, and removed before its object is. So an
//! object without a record is garbage, however new it is.

use std::collections::HashSet;

use forkyard_wire::{ImageId, NodeId, ProjectId, SnapshotId, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerRecord {
    pub id: String,
    pub content: Content,
    /// Where it was made. Absent if that was a single server.
    pub node: Option<NodeId>,
    /// An upper estimate of what a copy takes on a node.
    pub bytes: u64,
    pub stored: Option<Stored>,
    pub updated_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Image,
    /// `parent` is what its disk began as.
    Snapshot {
        image: ImageId,
        parent: Option<SnapshotId>,
    },
    /// A drive's files at one time.
    Version {
        parent: Option<SnapshotId>,
        max_bytes: u64,
    },
    /// A finished session's output, connections and usage.
    Output {
        project: ProjectId,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    /// The layer that it holds the changes to.
    pub base: Option<String>,
    /// How many layers lie beneath it.
    pub depth: u32,
    pub size: u64,
    pub sha256: String,
}

impl LayerRecord {
    pub fn parent(&self) -> Option<&SnapshotId> {
        match &self.content {
            Content::Snapshot { parent, .. } | Content::Version { parent, .. } => parent.as_ref(),
            Content::Image | Content::Output { .. } => None,
        }
    }

    pub fn base(&self) -> Option<&str> {
        self.stored.as_ref()?.base.as_deref()
    }
}

impl Record for LayerRecord {
    const TABLE: &'static str = "layers";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        let project = if let Content::Output { project } = &self.content { Some(project) } else { None };
        vec![
            ("node", Value::optional(self.node.as_ref().filter(|_| self.stored.is_none()))),
            ("base", Value::text(self.base().unwrap_or(&self.id))),
            ("project", Value::optional(project)),
            ("updated_at", Value::number(self.updated_at)),
        ]
    }
}

impl Store {
    /// Those that a node has yet to store, oldest first.
    pub async fn unstored_layers(&self, node: &NodeId) -> Result<Vec<LayerRecord>, Error> {
        let unstored = self.select().filter("node <> ''", []).equal("node", node);
        unstored.sorted("updated_at", SortOrder::Asc).all().await
    }

    pub async fn layers(&self, ids: &[&str]) -> Result<Vec<LayerRecord>, Error> {
        self.select().filter("id = ANY (string_to_array(?, ' '))", [Value::Text(ids.join(" "))]).all().await
    }

    /// Those of `ids` that are layers, and not of a deleted snapshot.
    pub async fn wanted_layers(&self, ids: &[&str]) -> Result<HashSet<String>, Error> {
        let sql = "SELECT to_json(id)::TEXT FROM layers WHERE id = ANY (string_to_array($1, ' '))
            AND NOT EXISTS (SELECT FROM snapshots WHERE snapshots.id = layers.id AND deleted = 1)";
        let statement = Statement::new(sql, [Value::Text(ids.join(" "))]);
        Ok(self
            .database
            .list(LayerRecord::TABLE, statement, |row| row.record(0))
            .await?
            .into_iter()
            .collect())
    }

    pub async fn output_layers_before(
        &self,
        project: &ProjectId,
        time: u64,
    ) -> Result<Vec<LayerRecord>, Error> {
        let outputs = self.select().filter("project <> ''", []).equal("project", project);
        outputs.filter("updated_at <= ?", [Value::number(time)]).all().await
    }

    /// Up to `count` layers, stored before `time`, that nothing names or builds on.
    ///
    /// Nothing comes to name one again. A new layer may come to build on one, and then a foreign key refuses
    /// whichever of that and the removal comes second.
    pub async fn unused_layers(&self, time: u64, count: u32) -> Result<Vec<LayerRecord>, Error> {
        let unused = "node = '' AND updated_at < ?
            AND NOT EXISTS (SELECT FROM layers AS above WHERE above.base = layers.id AND above.id <> layers.id)
            AND NOT EXISTS (SELECT FROM images WHERE images.id = layers.id)
            AND NOT EXISTS (SELECT FROM snapshots WHERE snapshots.id = layers.id AND deleted = 0)
            AND NOT EXISTS (SELECT FROM drives WHERE version = layers.id)
            AND NOT EXISTS (SELECT FROM sessions WHERE sessions.id = layers.id)";
        self.select().filter(unused, [Value::number(time)]).limit(count).all().await
    }
}

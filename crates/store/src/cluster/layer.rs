//! Layers: the objects in the bucket, and those that are yet to be put there.
//!
//! A layer's record is committed before its object is written. It goes before its object does, and leaves a
//! removal in its place. So an object that has neither is not this database's, and is left alone.

use std::collections::HashSet;

use forkyard_model::{ImageId, NodeId, ProjectId, SnapshotId, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Batch, DriveRecord, Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerRecord {
    pub id: String,
    pub content: Content,
    /// Where it was made. Absent if that was a single server.
    pub node: Option<NodeId>,
    /// An upper estimate of what a copy takes on a node.
    pub bytes: u64,
    pub stored: Option<Stored>,
    /// Its files could not be packed, so its node keeps them, and they are not lost with that node's lease.
    #[serde(default)]
    pub pinned: bool,
    pub updated_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Image,
    /// `parent` is what its disk began as.
    Snapshot {
        image: ImageId,
        parent: Option<SnapshotId>,
        /// Of its saved memory, which is [an object of its own](LayerRecord::memory_object).
        #[serde(default)]
        memory_bytes: u64,
    },
    /// A drive's files at one time. `parent` is its last version that was stored.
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
    pub memory_sha256: Option<String>,
}

impl LayerRecord {
    /// For a node that has the only copy: whether it made that under a lease that it has lost since.
    pub fn is_stranded(&self, now: &NodeId) -> bool {
        self.stored.is_none() && !self.pinned && self.node.as_ref() != Some(now)
    }

    /// The id and size of the object that holds a snapshot's memory. No other layer builds on that.
    pub fn memory_object(&self) -> Option<(String, u64)> {
        match self.content {
            Content::Snapshot { memory_bytes: bytes @ 1.., .. } => {
                Some((format!("{}.memory", self.id), bytes))
            }
            _ => None,
        }
    }

    /// What a copy takes on a node, with any memory.
    pub fn copy_bytes(&self) -> u64 {
        self.bytes + self.memory_object().map_or(0, |(_, bytes)| bytes)
    }

    pub fn parent(&self) -> Option<&SnapshotId> {
        match &self.content {
            Content::Snapshot { parent, .. } | Content::Version { parent, .. } => parent.as_ref(),
            Content::Image | Content::Output { .. } => None,
        }
    }

    /// The layer that must stay for as long as this one does: what it builds on, or what its drive falls back to.
    pub fn base(&self) -> Option<&str> {
        match (&self.stored, &self.content) {
            (Some(stored), _) => stored.base.as_deref(),
            (None, Content::Version { parent, .. }) => parent.as_ref().map(AsRef::as_ref),
            (None, _) => None,
        }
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
        let holder = self.node.as_ref().filter(|_| self.stored.is_none());
        vec![
            ("node", Value::optional(holder.filter(|_| !self.pinned))),
            ("pinned_to", Value::optional(holder.filter(|_| self.pinned))),
            ("base", Value::text(self.base().unwrap_or(&self.id))),
            ("project", Value::optional(project)),
            ("updated_at", Value::number(self.updated_at)),
        ]
    }
}

impl Batch {
    /// Removes the record, and has its objects removed from `due_at` on.
    pub fn remove_layer(self, layer: &LayerRecord, due_at: u64) -> Self {
        let sql = "INSERT INTO removals VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET due_at = $2";
        let objects = layer.memory_object().map(|(id, _)| id).into_iter().chain([layer.id.clone()]);
        objects.fold(self.remove(layer), |batch, id| {
            batch.with(Statement::new(sql, [Value::Text(id), Value::number(due_at)]))
        })
    }

    /// For objects that have been removed.
    pub fn finish_removals(self, ids: &[String]) -> Self {
        let sql = "DELETE FROM removals WHERE id = ANY (string_to_array($1, ' '))";
        self.with(Statement::new(sql, [Value::Text(ids.join(" "))]))
    }
}

impl Store {
    /// Up to `count` objects that are to be removed by `time`. An upload that ends late can bring a record back.
    pub async fn due_removals(&self, time: u64, count: u32) -> Result<Vec<String>, Error> {
        let sql = "SELECT to_json(id)::TEXT FROM removals
            WHERE due_at <= $1 AND NOT EXISTS (SELECT FROM layers WHERE layers.id = removals.id) LIMIT $2";
        let statement = Statement::new(sql, [Value::number(time), Value::number(count)]);
        self.database.list("removals", statement, |row| row.record(0)).await
    }

    pub async fn pinned_layers(&self, node: &NodeId) -> Result<Vec<LayerRecord>, Error> {
        let pinned = self.select().filter("pinned_to <> ''", []).equal("pinned_to", node);
        pinned.sorted("updated_at", SortOrder::Asc).all().await
    }

    /// Those of which a node has the only copy, pinned or not, oldest first.
    pub async fn layers_only_on(&self, node: &NodeId) -> Result<Vec<LayerRecord>, Error> {
        let either = "(node <> '' AND node = ? OR pinned_to <> '' AND pinned_to = ?)";
        let only = self.select().filter(either, [Value::text(node), Value::text(node)]);
        only.sorted("updated_at", SortOrder::Asc).all().await
    }

    pub async fn drives_at(&self, version: &str) -> Result<Vec<DriveRecord>, Error> {
        self.select().equal("version", version).all().await
    }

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

    /// Up to `count` layers, stored or pinned before `time`, that nothing names or builds on.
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

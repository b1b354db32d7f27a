//! A cluster's files: images, snapshots, drives' versions and finished output.
//!
//! Each is a layer in the bucket, which never changes, and holds only what differs from its base. A node
//! has copies of those that it has made or needed. Tool sandboxes pack and apply them, so the server only
//! ever counts and hashes a layer's bytes.
//!
//! ```text
//! made on a node ──commit──▶ on record, unstored ──upload, commit──▶ stored ──nothing needs it──▶ removed
//!                                    └── the node loses its lease ──▶ lost
//! ```

mod bucket;
mod cache;
mod collect;
mod fetch;
mod output;
mod save;

use std::time::Duration;

use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Content, LayerRecord, SessionRecord, SnapshotRecord};
use forkyard_wire::{Code, ImageId, Snapshot, SnapshotId, SnapshotStatus};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

pub use self::bucket::Bucket;
use self::cache::Cache;
pub use self::cache::Loan;
pub use self::save::is_hopeless;
use crate::cluster::poll;
use crate::error::{Result, refuse};
use crate::keeper::volume;
use crate::locks::Locks;
use crate::{Control, clock, view};

const UPLOADS_AT_ONCE: usize = 4;
/// How long a request waits for a layer to be stored.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Layers {
    bucket: Bucket,
    cache: Cache,
    /// By a layer's id until its saver ends, and by a drive's while a version of it is made.
    pub saving: Locks<String>,
    /// Held while a copy is made or removed.
    fetching: Locks<String>,
    uploads: Semaphore,
    savers: TaskTracker,
}

impl Layers {
    pub fn new(bucket: Bucket) -> Self {
        let (saving, fetching) = Default::default();
        let uploads = Semaphore::new(UPLOADS_AT_ONCE);
        Self { bucket, cache: Cache::default(), saving, fetching, uploads, savers: TaskTracker::new() }
    }

    pub fn has_copy(&self, id: impl AsRef<str>) -> bool {
        self.cache.has(id.as_ref())
    }

    /// Resolves when every layer that can be stored has been.
    pub async fn await_savers(&self) {
        self.savers.close();
        self.savers.wait().await;
    }
}

impl Control {
    pub(crate) fn new_layer(&self, id: impl AsRef<str>, content: Content, bytes: u64) -> LayerRecord {
        let (id, node) = (id.as_ref().to_owned(), self.node().cloned());
        LayerRecord { id, content, node, bytes, stored: None, updated_at: clock::unique() }
    }

    pub(crate) async fn image_layer(&self, id: &ImageId) -> Result<LayerRecord> {
        Ok(self.new_layer(id, Content::Image, self.keeper.measure(VolumeKind::Image, volume(id)).await?))
    }

    pub(crate) fn snapshot_layer(&self, snapshot: &SnapshotRecord) -> LayerRecord {
        let content =
            Content::Snapshot { image: snapshot.machine.image.clone(), parent: snapshot.parent.clone() };
        self.new_layer(&snapshot.id, content, snapshot.size_bytes)
    }

    pub(crate) fn output_layer(&self, session: &SessionRecord) -> LayerRecord {
        self.new_layer(&session.id, Content::Output { project: session.project.clone() }, 0)
    }

    /// Waits until the layer is in the bucket. Gives nothing if it is not on record.
    async fn stored_layer(&self, id: &str) -> Result<Option<LayerRecord>> {
        let late = || refuse(Code::Unavailable, format_args!("{id} is not in the cluster's bucket yet."));
        let look = || async {
            Ok(match self.store.get::<LayerRecord>(id).await? {
                Some(LayerRecord { stored: None, node: Some(node), .. })
                    if self.peer(&node).await.is_some() =>
                {
                    None
                }
                Some(LayerRecord { stored: None, .. }) => return late(),
                layer => Some(layer),
            })
        };
        tokio::time::timeout(PATIENCE, poll(look)).await.unwrap_or_else(|_| late().map(Option::flatten))
    }

    /// Returns once the snapshot would outlast its node, or has been deleted.
    pub(crate) async fn await_safe(&self, id: &SnapshotId) -> Result<()> {
        if self.cluster.is_some() {
            self.stored_layer(id.as_ref()).await?;
        }
        Ok(())
    }

    /// Whether losing a node could still take this snapshot along.
    pub(crate) async fn is_at_risk(&self, id: &SnapshotId) -> Result<bool> {
        Ok(self.cluster.is_some()
            && self.store.get::<LayerRecord>(id.as_ref()).await?.is_some_and(|it| it.stored.is_none()))
    }

    /// Whether a snapshot that is at risk was made from this one, to which its sandbox would then fall back.
    pub(crate) async fn is_fallback(&self, id: &SnapshotId) -> Result<bool> {
        if self.cluster.is_some() {
            for child in self.store.kept_children(id).await? {
                if self.is_at_risk(&child.id).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(crate) async fn show_snapshots(&self, records: Vec<SnapshotRecord>) -> Result<Vec<Snapshot>> {
        let mut snapshots: Vec<_> = records.into_iter().map(view::snapshot).collect();
        if self.cluster.is_some() {
            let layers =
                self.store.layers(&snapshots.iter().map(|it| it.id.as_ref()).collect::<Vec<_>>()).await?;
            for snapshot in snapshots.iter_mut().filter(|snapshot| snapshot.status == SnapshotStatus::Created)
            {
                snapshot.safe = Some(
                    layers.iter().any(|layer| layer.id == snapshot.id.as_ref() && layer.stored.is_some()),
                );
            }
        }
        Ok(snapshots)
    }

    pub(crate) async fn show_snapshot(&self, record: SnapshotRecord) -> Result<Snapshot> {
        Ok(self.show_snapshots(vec![record]).await?.remove(0))
    }

    /// For a reply that reports a new snapshot, which the operator may want safe by then.
    pub(crate) async fn report_snapshot(&self, record: SnapshotRecord) -> Result<Snapshot> {
        if !self.cluster.as_ref().is_some_and(|cluster| cluster.config.stops_wait) {
            return self.show_snapshot(record).await;
        }
        self.await_safe(&record.id).await?;
        // Read again, since it may have been deleted meanwhile.
        self.show_snapshot(self.snapshot_record(&record.project, &record.id).await?).await
    }
}

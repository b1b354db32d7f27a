//! A cluster's files: images, snapshots, drives' versions and finished output.
//!
//! Each is a layer in the bucket, which never changes, and holds only what differs from its base. A node
//! has copies of those that it has made or needed. Tool sandboxes pack and apply them, so the server only
//! ever counts and hashes a layer's bytes.
//!
//! ```text
//! made on a node ──commit──▶ on record, unstored ──upload, commit──▶ stored ──nothing needs it──▶ removed
//!                                    ├── the node loses its lease ──▶ lost
//!                                    └── its files cannot be packed ──▶ pinned, and tried again at each start and drain
//! ```

mod bucket;
mod cache;
mod client;
mod collect;
mod fetch;
mod output;
mod ownership;
mod pinned;
mod save;
mod turns;

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Content, LayerRecord, SessionRecord, SnapshotRecord};
use forkyard_wire::{Code, ImageId, Snapshot, SnapshotId, SnapshotStatus};
use tokio_util::task::TaskTracker;

pub use self::bucket::Bucket;
use self::cache::Cache;
pub use self::cache::Loan;
pub(crate) use self::ownership::Owner;
pub(crate) use self::pinned::give_up_node;
use self::turns::UploadTurns;
use crate::cluster::poll;
use crate::error::{Result, refuse};
use crate::keeper::volume;
use crate::locks::{Locks, lock};
use crate::{Control, clock, view};

/// How long a request waits for a layer to be stored.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Layers {
    pub bucket: Bucket,
    cache: Cache,
    /// By a layer's id until its saver ends, and by a drive's while a version of it is made.
    pub saving: Locks<String>,
    /// Held while a copy is made or removed.
    fetching: Locks<String>,
    uploads: UploadTurns,
    savers: TaskTracker,
    /// When a saver last failed in a way that may pass.
    failed_at: Mutex<Option<Instant>>,
    /// How many are pinned to this node, as of the last look at the cache.
    pub pinned: AtomicUsize,
}

impl Layers {
    pub fn new(bucket: Bucket) -> Self {
        let (cache, saving, fetching, uploads, savers, failed_at, pinned) = Default::default();
        Self { bucket, cache, saving, fetching, uploads, savers, failed_at, pinned }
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
        LayerRecord { id, content, node, bytes, stored: None, pinned: false, updated_at: clock::unique() }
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

    /// Waits until the layer is in the bucket, or is pinned. Gives nothing if it is not on record.
    async fn settled_layer(&self, id: &str) -> Result<Option<LayerRecord>> {
        let look = || async {
            Ok(match self.store.get::<LayerRecord>(id).await? {
                layer @ Some(LayerRecord { pinned: true, .. }) => Some(layer),
                Some(LayerRecord { stored: None, node: Some(node), .. })
                    if self.peer(&node).await.is_some() =>
                {
                    None
                }
                Some(LayerRecord { stored: None, .. }) => return late(id),
                layer => Some(layer),
            })
        };
        tokio::time::timeout(PATIENCE, poll(look)).await.unwrap_or_else(|_| late(id))
    }

    /// Returns once the snapshot would outlast its node, or has been deleted.
    pub(crate) async fn await_safe(&self, id: &SnapshotId) -> Result<()> {
        if self.cluster.is_some() && self.settled_layer(id.as_ref()).await?.is_some_and(|layer| layer.pinned)
        {
            let problem = "cannot be stored in the cluster's bucket, so it would not outlast its node";
            return refuse(Code::Conflict, format_args!("{id} {problem}. The server's log has the cause."));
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

    /// For a reply that reports a new snapshot. By default it is safe by then, or else pinned.
    pub(crate) async fn report_snapshot(&self, record: SnapshotRecord) -> Result<Snapshot> {
        let Some(cluster) = self.cluster.as_ref().filter(|cluster| cluster.config.stops_wait) else {
            return self.show_snapshot(record).await;
        };
        // A large upload is waited for however long it takes, unless uploads are failing.
        while tokio::time::timeout(PATIENCE, self.await_saver(&record.id)).await.is_err() {
            if lock(&cluster.layers.failed_at).is_some_and(|at| at.elapsed() < PATIENCE) {
                return late(record.id.as_ref());
            }
        }
        self.settled_layer(record.id.as_ref()).await?;
        // Read again, since it may have been deleted meanwhile.
        self.show_snapshot(self.snapshot_record(&record.project, &record.id).await?).await
    }
}

fn late<T>(id: &str) -> Result<T> {
    refuse(Code::Unavailable, format_args!("{id} is not in the cluster's bucket yet."))
}

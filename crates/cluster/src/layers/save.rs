//! Putting layers in the bucket.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use derive_new::new;
use forkyard_common::{During, Error, Locks, Result, lock, log_failure};
use forkyard_model::{Code, NodeId, ProjectId, SnapshotId};
use forkyard_store::{Batch, Content, Durability, LayerRecord, SnapshotRecord, Store};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::bucket::Bucket;
use super::cache::{CacheGuard, LayerCache};
use super::fetch::LayerFetcher;
use super::output::OutputLayers;
use super::pack::LayerPacker;
use super::pinned::pin;
use super::records::LayerRecords;
use super::turns::UploadTurns;

const RETRY_AFTER: Duration = Duration::from_secs(3);
/// A tool that fails this often is taken to fail on the files, and not for want of memory on the host.
const TRIES: u32 = 3;

/// A snapshot that has just been stored, after which older ones may no longer be needed.
#[derive(Debug)]
pub struct NewlySafe {
    pub snapshot: SnapshotRecord,
    /// A drain waits until this is dropped.
    pub pending: TaskTrackerToken,
}

/// Whether the files themselves are the cause, so that trying again would not help.
fn is_hopeless(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if matches!(refusal.code, Code::FileError | Code::PayloadTooLarge))
}

#[derive(Debug, new)]
pub struct LayerSaver {
    store: Store,
    cache: Arc<LayerCache>,
    bucket: Bucket,
    newly_safe: UnboundedSender<NewlySafe>,
    layer_records: Arc<LayerRecords>,
    output_layers: Arc<OutputLayers>,
    packer: Arc<LayerPacker>,
    fetcher: Arc<LayerFetcher>,
    node_id: NodeId,
    /// By a layer's id, until its saver ends.
    #[new(default)]
    saving: Locks<String>,
    #[new(default)]
    uploads: UploadTurns,
    #[new(default)]
    savers: TaskTracker,
    /// When a saver last failed in a way that may pass.
    #[new(default)]
    failed_at: Mutex<Option<Instant>>,
}

impl LayerSaver {
    /// Commits `batch`. The layers, whose files are here, go on record with it and are then stored.
    pub async fn commit_with_layers(
        self: &Arc<Self>,
        batch: Batch,
        layers: Vec<LayerRecord>,
        durability: Durability,
    ) -> Result<()> {
        let _guards: Vec<_> = layers.iter().map(|layer| self.cache.add(layer)).collect();
        self.store.commit(layers.iter().fold(batch, Batch::put), durability).await?;
        for layer in layers {
            self.start_saving(layer).await;
        }
        Ok(())
    }

    /// Stores a layer that nothing names yet. `finish` commits the batch that says so, with whatever names it.
    /// A drive's version that cannot be packed is pinned instead, since nothing else has its files.
    pub async fn store_new<F: Future<Output = Result<()>>>(
        self: &Arc<Self>,
        project: Option<&ProjectId>,
        layer: LayerRecord,
        finish: impl FnOnce(Batch) -> F,
    ) -> Result<()> {
        let _guard = self.cache.add(&layer);
        self.store.put(&layer).await?;
        let outcome = async {
            let kept = match self.upload_changes(project, layer.clone()).await {
                Err(error) if is_hopeless(&error) && matches!(layer.content, Content::Version { .. }) => {
                    pin(layer.clone(), &error)
                }
                uploaded => uploaded?,
            };
            finish(Batch::new().put(&kept)).await
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            log_failure(self.layer_records.remove_layer(&layer).await);
        }
        outcome
    }

    /// Tries until the layer is stored, is no longer needed, or proves hopeless and is pinned.
    async fn start_saving(self: &Arc<Self>, layer: LayerRecord) {
        let (this, turn) = (Arc::clone(self), self.saving.exclusive(layer.id.clone()).await);
        self.savers.spawn(async move {
            loop {
                match this.save(&layer).await {
                    Ok(snapshot) => {
                        drop(turn);
                        if let Some(snapshot) = snapshot {
                            // Nobody listens once the server is ending.
                            let _ =
                                this.newly_safe.send(NewlySafe { snapshot, pending: this.savers.token() });
                        }
                        return;
                    }
                    Err(error) if is_hopeless(&error) => {
                        let recorded = this.store.put(&pin(layer.clone(), &error)).await;
                        if log_failure(recorded.during("pin a layer")).is_some() {
                            return;
                        }
                    }
                    Err(error) => {
                        tracing::error!("{} is not safe: {}", layer.id, error.chain());
                        *lock(&this.failed_at) = Some(Instant::now());
                    }
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
    }

    /// Returns when this node has stopped trying to store the snapshot, however long that takes.
    pub async fn await_saver(&self, id: &SnapshotId) {
        drop(self.saving.shared(id.to_string()).await);
    }

    /// Resolves when every layer that can be stored has been.
    pub async fn await_savers(&self) {
        self.savers.close();
        self.savers.wait().await;
    }

    /// Whether an upload has failed within that time, in a way that may pass.
    pub fn has_failed_within(&self, time: Duration) -> bool {
        lock(&self.failed_at).is_some_and(|at| at.elapsed() < time)
    }

    /// Gives the snapshot that this has made safe, if the layer is one.
    async fn save(&self, layer: &LayerRecord) -> Result<Option<SnapshotRecord>> {
        let snapshot = match layer.id.parse() {
            Ok(id) => self.store.get::<SnapshotRecord>(&id).await?.filter(|snapshot| !snapshot.deleted),
            Err(_) => None,
        };
        let needed_by = match &layer.content {
            Content::Version { .. } if layer.pinned => {
                self.store.drives_at(&layer.id).await?.pop().map(|drive| drive.project)
            }
            Content::Output { project } => self.output_layers.is_kept(layer).await?.then(|| project.clone()),
            _ => snapshot.as_ref().map(|snapshot| snapshot.project.clone()),
        };
        let Some(project) = needed_by else {
            return self.layer_records.remove_layer(layer).await.map(|()| None);
        };
        let stored = self.upload_changes(Some(&project), layer.clone()).await?;
        drop(self.cache.add(&stored));
        self.store.put(&stored).await?;
        Ok(snapshot)
    }

    /// Builds on the layer's parent if that is stored and here.
    async fn upload_changes(&self, project: Option<&ProjectId>, layer: LayerRecord) -> Result<LayerRecord> {
        let mut base: Option<(LayerRecord, CacheGuard)> = None;
        if let Some(parent) = layer.parent() {
            self.await_saver(parent).await;
            base = self.store.get(parent.as_ref()).await?.zip(self.cache.borrow(parent.as_ref()));
        }
        let _image = match &layer.content {
            Content::Snapshot { image, .. } => self.fetcher.fetch(None, image).await?,
            _ => CacheGuard::default(),
        };
        let _turn = self.uploads.take(project).await;
        let upload = || self.packer.upload(&self.bucket, layer.clone(), base.as_ref().map(|(base, _)| base));
        for _ in 1..TRIES {
            match upload().await {
                Err(error) if is_hopeless(&error) => tokio::time::sleep(RETRY_AFTER).await,
                outcome => return outcome,
            }
        }
        upload().await
    }

    /// Once nothing is left to sweep, since these start tools. No saver may be at work.
    pub async fn resume_saving(self: &Arc<Self>) -> Result<()> {
        for layer in self.store.layers_only_on(&self.node_id).await? {
            self.start_saving(layer).await;
        }
        Ok(())
    }
}

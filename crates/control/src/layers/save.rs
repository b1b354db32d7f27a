//! Putting layers in the bucket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forkyard_protocol::inspect::{Compare, View};
use forkyard_protocol::keeper::Tool;
use forkyard_store::{Batch, Content, Durability, LayerRecord, SandboxRecord, SnapshotRecord, Stored};
use forkyard_wire::{Code, ProjectId, SnapshotId};

use super::pinned::pin;
use super::{Bucket, Loan};
use crate::cluster::Cluster;
use crate::error::{During, Error, Result, log_failure};
use crate::inspect::{Bounds, Download};
use crate::keeper::volume;
use crate::locks::lock;
use crate::{Control, clock};

/// A layer with this many beneath it is no base, so that fetching one has a bounded cost.
const MAX_DEPTH: u32 = 31;
const RETRY_AFTER: Duration = Duration::from_secs(3);
/// A tool that fails this often is taken to fail on the files, and not for want of memory on the host.
const TRIES: u32 = 3;

/// Whether the files themselves are the cause, so that trying again would not help.
fn is_hopeless(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if matches!(refusal.code, Code::FileError | Code::PayloadTooLarge))
}

impl Control {
    /// Commits `batch`. In a cluster the layers, whose files are here, go on record with it and are then stored.
    pub(crate) async fn commit_with_layers(
        self: &Arc<Self>,
        batch: Batch,
        layers: Vec<LayerRecord>,
        durability: Durability,
    ) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(self.store.commit(batch, durability).await?) };
        let _loans: Vec<_> = layers.iter().map(|layer| cluster.layers.cache.add(layer)).collect();
        self.store.commit(layers.iter().fold(batch, Batch::put), durability).await?;
        for layer in layers {
            self.start_saving(cluster, layer).await;
        }
        Ok(())
    }

    /// Stores a layer that nothing names yet. `finish` commits the batch that says so, with whatever names it.
    /// A drive's version that cannot be packed is pinned instead, since nothing else has its files.
    pub(crate) async fn store_new<F: Future<Output = Result<()>>>(
        self: &Arc<Self>,
        cluster: &Cluster,
        project: Option<&ProjectId>,
        layer: LayerRecord,
        finish: impl FnOnce(Batch) -> F,
    ) -> Result<()> {
        let _loan = cluster.layers.cache.add(&layer);
        self.store.put(&layer).await?;
        let outcome = async {
            let kept = match self.upload_changes(cluster, project, layer.clone()).await {
                Err(error) if is_hopeless(&error) && matches!(layer.content, Content::Version { .. }) => {
                    pin(layer.clone(), &error)
                }
                uploaded => uploaded?,
            };
            finish(Batch::new().put(&kept)).await
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            log_failure(self.remove_layer(&layer).await);
        }
        outcome
    }

    /// Tries until the layer is stored, is no longer needed, or proves hopeless and is pinned.
    pub(super) async fn start_saving(self: &Arc<Self>, cluster: &Cluster, layer: LayerRecord) {
        let (control, turn) = (Arc::clone(self), cluster.layers.saving.exclusive(layer.id.clone()).await);
        cluster.layers.savers.spawn(async move {
            let Some(cluster) = &control.cluster else { return };
            loop {
                match control.save(cluster, &layer).await {
                    Ok(snapshot) => {
                        drop(turn);
                        if let Some(snapshot) = snapshot {
                            log_failure(control.remove_fallbacks_of(snapshot).await);
                        }
                        return;
                    }
                    Err(error) if is_hopeless(&error) => {
                        let recorded = control.store.put(&pin(layer.clone(), &error)).await;
                        if log_failure(recorded.during("pin a layer")).is_some() {
                            return;
                        }
                    }
                    Err(error) => {
                        tracing::error!("{} is not safe: {}", layer.id, error.chain());
                        *lock(&cluster.layers.failed_at) = Some(Instant::now());
                    }
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
    }

    /// Returns when this node has stopped trying to store the snapshot, however long that takes.
    pub(crate) async fn await_saver(&self, id: &SnapshotId) {
        if let Some(cluster) = &self.cluster {
            drop(cluster.layers.saving.shared(id.to_string()).await);
        }
    }

    /// Gives the snapshot that this has made safe, if the layer is one.
    async fn save(
        self: &Arc<Self>,
        cluster: &Cluster,
        layer: &LayerRecord,
    ) -> Result<Option<SnapshotRecord>> {
        let snapshot = match layer.id.parse() {
            Ok(id) => self.store.get::<SnapshotRecord>(&id).await?.filter(|snapshot| !snapshot.deleted),
            Err(_) => None,
        };
        let needed_by = match &layer.content {
            Content::Version { .. } if layer.pinned => {
                self.store.drives_at(&layer.id).await?.pop().map(|drive| drive.project)
            }
            Content::Output { project } => self.is_kept_output(layer).await?.then(|| project.clone()),
            _ => snapshot.as_ref().map(|snapshot| snapshot.project.clone()),
        };
        let Some(project) = needed_by else { return self.remove_layer(layer).await.map(|()| None) };
        let stored = self.upload_changes(cluster, Some(&project), layer.clone()).await?;
        drop(cluster.layers.cache.add(&stored));
        self.store.put(&stored).await?;
        Ok(snapshot)
    }

    /// Removes the older snapshots that were spared only because this one was not safe.
    async fn remove_fallbacks_of(self: &Arc<Self>, snapshot: SnapshotRecord) -> Result<()> {
        if let Some(sandbox) = self.store.get::<SandboxRecord>(&snapshot.sandbox).await? {
            self.evict_snapshots(&sandbox).await?;
        }
        self.collect_transient(&snapshot.project, snapshot.parent).await
    }

    /// Builds on the layer's parent if that is stored and here.
    async fn upload_changes(
        self: &Arc<Self>,
        cluster: &Cluster,
        project: Option<&ProjectId>,
        layer: LayerRecord,
    ) -> Result<LayerRecord> {
        let mut base: Option<(LayerRecord, Loan)> = None;
        if let Some(parent) = layer.parent() {
            self.await_saver(parent).await;
            base = self.store.get(parent.as_ref()).await?.zip(cluster.layers.cache.lend(parent.as_ref()));
        }
        let _image = match &layer.content {
            Content::Snapshot { image, .. } => self.copy_of(None, image).await?,
            _ => Loan::default(),
        };
        let _turn = cluster.layers.uploads.take(project).await;
        let upload =
            || self.upload(&cluster.layers.bucket, layer.clone(), base.as_ref().map(|(base, _)| base));
        for _ in 1..TRIES {
            match upload().await {
                Err(error) if is_hopeless(&error) => tokio::time::sleep(RETRY_AFTER).await,
                outcome => return outcome,
            }
        }
        upload().await
    }

    /// Gives the layer as stored, and records nothing.
    pub(crate) async fn upload(
        self: &Arc<Self>,
        bucket: &Bucket,
        mut layer: LayerRecord,
        base: Option<&LayerRecord>,
    ) -> Result<LayerRecord> {
        let beneath = base.and_then(|base| Some((base.id.clone(), base.stored.as_ref()?.depth)));
        let (base, depth) = beneath.filter(|(_, depth)| *depth < MAX_DEPTH).unzip();
        let (before, after) = (base.as_ref().map(volume), Some(volume(&layer.id)));
        let over = |image: Option<_>| {
            [View { image: image.clone(), snapshot: before }, View { image, snapshot: after }]
        };
        let bytes = match &layer.content {
            Content::Image => {
                let whole = View { image: Some(volume(&layer.id)), snapshot: None };
                self.pack([View { image: None, snapshot: None }, whole], &layer).await?
            }
            Content::Snapshot { image, .. } => self.pack(over(Some(volume(image))), &layer).await?,
            Content::Version { .. } => self.pack(over(None), &layer).await?,
            Content::Output { .. } => {
                let (archive, bytes) = self.pack_output(&layer.id).await?;
                layer.bytes = bytes;
                archive
            }
        };
        let blob = bucket.put(&layer.id, bytes, layer.bytes).await?;
        let stored =
            Stored { base, depth: depth.map_or(0, |depth| depth + 1), size: blob.size, sha256: blob.hash };
        Ok(LayerRecord { stored: Some(stored), pinned: false, updated_at: clock::now(), ..layer })
    }

    async fn pack(self: &Arc<Self>, [before, after]: [View; 2], layer: &LayerRecord) -> Result<Download> {
        let max_bytes = self.max_layer_bytes(layer);
        // On a slow link an upload takes nothing for many minutes at a time. It has timeouts of its own.
        let bounds = Bounds { max_bytes, reader_timeout: Duration::MAX };
        self.start_tool_within(bounds, Tool::Compare { before, after }, &Compare::Layer { max_bytes }, ())
            .download()
            .await
    }

    /// Only files that are clones of one another can come to more.
    pub(super) fn max_layer_bytes(&self, layer: &LayerRecord) -> u64 {
        let drive = if let Content::Version { max_bytes, .. } = layer.content { max_bytes } else { 0 };
        self.max_download_bytes().saturating_add(drive).saturating_add(layer.bytes)
    }
}

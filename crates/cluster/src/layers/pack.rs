//! Turning this host's files into a layer's bytes, and sending them to a bucket.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, clock};
use forkyard_protocol::inspect::{CompareQuery, View};
use forkyard_protocol::keeper::Tool;
use forkyard_runtime::{Download, ToolBounds, ToolRunner, volume};
use forkyard_store::{Content, LayerRecord, Stored};

use super::bucket::Bucket;
use super::output::OutputLayers;

/// A layer with this many beneath it is no base, so that fetching one has a bounded cost.
const MAX_DEPTH: u32 = 31;

#[derive(Debug, new)]
pub struct LayerPacker {
    tools: Arc<ToolRunner>,
    output_layers: Arc<OutputLayers>,
}

impl LayerPacker {
    /// Gives the layer as stored, and records nothing.
    pub async fn upload(
        &self,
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
                let (archive, bytes) = self.output_layers.pack(&layer.id).await?;
                layer.bytes = bytes;
                archive
            }
        };
        let blob = bucket.put(&layer.id, bytes, layer.bytes).await?;
        let memory_sha256 = self.upload_memory(bucket, &layer).await?;
        let stored = Stored {
            memory_sha256,
            base,
            depth: depth.map_or(0, |depth| depth + 1),
            size: blob.size,
            sha256: blob.hash,
        };
        Ok(LayerRecord { stored: Some(stored), pinned: false, updated_at: clock::now(), ..layer })
    }

    /// It is encrypted already, and goes as it is. Gives its hash.
    async fn upload_memory(&self, bucket: &Bucket, layer: &LayerRecord) -> Result<Option<String>> {
        let Some((object, max_bytes)) = layer.memory_object() else { return Ok(None) };
        let (bounds, tool) = (
            ToolBounds { max_bytes, reader_timeout: Duration::MAX },
            Tool::SendMemory { snapshot: volume(&layer.id) },
        );
        let bytes = self.tools.start_within(bounds, tool, &(), ()).download().await?;
        Ok(Some(bucket.put(&object, bytes, max_bytes).await?.hash))
    }

    async fn pack(&self, [before, after]: [View; 2], layer: &LayerRecord) -> Result<Download> {
        let max_bytes = self.max_layer_bytes(layer);
        // On a slow link an upload takes nothing for many minutes at a time. It has timeouts of its own.
        let bounds = ToolBounds { max_bytes, reader_timeout: Duration::MAX };
        self.tools
            .start_within(bounds, Tool::Compare { before, after }, &CompareQuery::Layer { max_bytes }, ())
            .download()
            .await
    }

    /// Only files that are clones of one another can come to more.
    pub fn max_layer_bytes(&self, layer: &LayerRecord) -> u64 {
        let drive = if let Content::Version { max_bytes, .. } = layer.content { max_bytes } else { 0 };
        self.tools.max_download_bytes().saturating_add(drive).saturating_add(layer.copy_bytes())
    }
}

//! A snapshot as an OCI archive with one layer.
//!
//! The archive gives a layer's size and digest before its bytes. Rather than spool a layer of any size to
//! the host's disk, a tool packs it twice: once to be measured and once to be sent.

use std::sync::Arc;

use bytes::Bytes;
use derive_new::new;
use forkyard_common::{Records, Result};
use forkyard_image::{Envelope, RunConfig, Tally};
use forkyard_model::SnapshotId;
use forkyard_protocol::inspect::Browse;
use forkyard_protocol::keeper::Tool;
use forkyard_runtime::{Download, Slots, ToolRunner};
use forkyard_storage::{default_user, verified};
use forkyard_store::{Machine, ProjectRecord, Store};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::views::{FileSource, ReadOnlyView, ViewOpener};

/// With the snapshot's id as its tag, the name that the image is loaded under.
const REPOSITORY: &str = "localhost/forkyard";

pub struct OciArchive {
    pub size: u64,
    pub bytes: Download,
}

impl std::fmt::Debug for OciArchive {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("OciArchive").field("size", &self.size).finish_non_exhaustive()
    }
}

#[derive(Debug, new)]
pub struct SnapshotExporter {
    store: Store,
    slots: Arc<Slots>,
    tools: Arc<ToolRunner>,
    views: Arc<ViewOpener>,
}

impl SnapshotExporter {
    pub async fn export(&self, project: &ProjectRecord, id: SnapshotId) -> Result<OciArchive> {
        let reference = format!("{REPOSITORY}:{id}");
        let view = Arc::new(self.views.open(project, &FileSource::Snapshot(id)).await?);
        let config = self.image_config(&view.machine).await?;
        let (mut rehearsal, mut tally) = (self.pack_layer(project, &view).await?, Tally::default());
        while let Some(bytes) = rehearsal.try_next().await? {
            tally.add(&bytes);
        }
        let layer = tally.finish();
        let Envelope { head, tail } = Envelope::new(&layer, &config, &reference);
        let size = layer.size + (head.len() + tail.len()) as u64;
        let layer = verified(self.pack_layer(project, &view).await?, layer, "export the snapshot");
        let [head, tail] = [head, tail].map(|bytes| stream::iter([Ok(Bytes::from(bytes))]));
        Ok(OciArchive { size, bytes: head.chain(layer).chain(tail).boxed() })
    }

    async fn pack_layer(&self, project: &ProjectRecord, view: &Arc<ReadOnlyView>) -> Result<Download> {
        self.tools
            .start(
                Tool::Browse { view: view.volumes() },
                &Browse::Layer { max_bytes: self.tools.max_download_bytes() },
                (Arc::clone(view), self.slots.permit(&project.id)?),
            )
            .download()
            .await
    }

    /// A sandbox's own environment may hold secrets, so only the image's is given.
    async fn image_config(&self, machine: &Machine) -> Result<RunConfig> {
        let image = self.store.image_record(&machine.image).await?;
        Ok(RunConfig {
            user: Some(default_user(machine, &image)),
            working_dir: Some(machine.cwd.clone()),
            env: image.env,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_layer_that_differs_the_second_time_ends_in_an_error() {
        for (second, whole) in [("layer", true), ("later", false), ("lay", false), ("layers", false)] {
            let mut first = Tally::default();
            first.add(b"layer");
            let sent = verified(stream::iter([Ok(Bytes::from(second))]).boxed(), first.finish(), "send it");
            assert_eq!(sent.try_collect::<Vec<_>>().await.is_ok(), whole, "{second}");
        }
    }
}

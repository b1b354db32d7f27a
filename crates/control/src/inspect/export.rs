//! A snapshot as an OCI archive with one layer.
//!
//! The archive gives a layer's size and digest before its bytes. Rather than spool a layer of any size to
//! the host's disk, a tool packs it twice: once to be measured and once to be sent.

use std::sync::Arc;

use bytes::Bytes;
use forkyard_image::{Blob, Config, Envelope, Tally};
use forkyard_protocol::inspect::Browse;
use forkyard_protocol::keeper::Tool;
use forkyard_store::{Machine, Project};
use forkyard_wire::SnapshotId;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Download, view};
use crate::Control;
use crate::error::{During, Result};
use crate::machine::default_user;
use crate::still::{Still, Subject};

/// With the snapshot's id as its tag, the name that the image is loaded under.
const REPOSITORY: &str = "localhost/forkyard";

pub struct Export {
    pub size: u64,
    pub bytes: Download,
}

impl std::fmt::Debug for Export {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Export").field("size", &self.size).finish_non_exhaustive()
    }
}

impl Control {
    pub async fn export_snapshot(self: &Arc<Self>, project: &Project, id: SnapshotId) -> Result<Export> {
        let reference = format!("{REPOSITORY}:{id}");
        let still = Arc::new(self.still(project, &Subject::Snapshot(id)).await?);
        let config = self.image_config(&still.machine).await?;
        let (mut rehearsal, mut tally) = (self.pack_layer(project, &still).await?, Tally::default());
        while let Some(bytes) = rehearsal.try_next().await? {
            tally.add(&bytes);
        }
        let layer = tally.finish();
        let Envelope { head, tail } = Envelope::new(&layer, &config, &reference);
        let size = layer.size + (head.len() + tail.len()) as u64;
        let layer = verified(self.pack_layer(project, &still).await?, layer, "export the snapshot");
        let [head, tail] = [head, tail].map(|bytes| stream::iter([Ok(Bytes::from(bytes))]));
        Ok(Export { size, bytes: head.chain(layer).chain(tail).boxed() })
    }

    async fn pack_layer(self: &Arc<Self>, project: &Project, still: &Arc<Still>) -> Result<Download> {
        self.start_tool(
            Tool::Browse { view: view(still) },
            &Browse::Layer { max_bytes: self.max_download_bytes() },
            (Arc::clone(still), self.slots.permit(&project.id)?),
        )
        .download()
        .await
    }

    /// A sandbox's own environment may hold secrets, so only the image's is given.
    async fn image_config(&self, machine: &Machine) -> Result<Config> {
        let image = self.image(&machine.image).await?;
        Ok(Config {
            user: Some(default_user(machine, &image)),
            working_dir: Some(machine.cwd.clone()),
            env: image.env,
        })
    }
}

/// Fails unless the bytes are those that were measured, and never gives more of them.
pub fn verified(layer: Download, expected: Blob, action: &'static str) -> Download {
    let state = (layer, Tally::default(), expected);
    let checked = stream::try_unfold(state, move |(mut layer, mut tally, expected)| async move {
        let bytes = layer.try_next().await?;
        bytes.iter().for_each(|bytes| tally.add(bytes));
        match bytes {
            Some(bytes) if tally.size() <= expected.size => Ok(Some((bytes, (layer, tally, expected)))),
            None if tally.finish() == expected => Ok(None),
            _ => Err("its bytes do not match their checksum").during(action),
        }
    });
    checked.boxed()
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

//! Making a copy from layers. It takes its id only once every byte has been checked.

use std::io;
use std::sync::Arc;

use forkyard_image::Blob;
use forkyard_protocol::keeper::{Replica, Tool, VolumeId, VolumeKind};
use forkyard_store::{Content, LayerRecord};
use forkyard_wire::{Code, ImageId, ProjectId, SessionId, SnapshotId};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::io::StreamReader;

use super::client::transfer_timeout;
use super::{Loan, pinned};
use crate::cluster::{Cluster, elsewhere};
use crate::error::{During, Error, Result, log_failure, refuse};
use crate::inspect::Download;
use crate::keeper::volume;
use crate::{Control, tool};

/// A layer and those beneath it, down to the nearest that has a copy here.
struct Chain {
    bytes: Download,
    size: u64,
    /// That copy.
    from: Option<VolumeId>,
    _loan: Loan,
}

impl Control {
    /// Has an image, and a project's snapshot over it, on this node for as long as the loans are kept.
    pub(crate) async fn copies_of(
        self: &Arc<Self>,
        image: &ImageId,
        snapshot: Option<(&ProjectId, &SnapshotId)>,
    ) -> Result<[Loan; 2]> {
        let image = self.copy_of(None, image).await?;
        match snapshot {
            Some((project, id)) => Ok([image, self.copy_of(Some(project), id).await?]),
            None => Ok([image, Loan::default()]),
        }
    }

    /// The same for any one layer. A snapshot's image must be here. A copy in the disks' pool has an `owner`.
    pub(crate) async fn copy_of(
        self: &Arc<Self>,
        owner: Option<&ProjectId>,
        id: impl AsRef<str>,
    ) -> Result<Loan> {
        let Some(cluster) = &self.cluster else { return Ok(Loan::default()) };
        let (owner, id) = (owner.cloned(), id.as_ref().to_owned());
        match cluster.layers.cache.lend(&id) {
            Some(loan) => Ok(loan),
            None => self.to_the_end(|control| Box::pin(async move { control.fetch(owner, id).await })).await,
        }
    }

    async fn fetch(&self, owner: Option<ProjectId>, id: String) -> Result<Loan> {
        let Some(cluster) = &self.cluster else { return Ok(Loan::default()) };
        let _turn = cluster.layers.fetching.exclusive(id.clone()).await;
        if let Some(loan) = cluster.layers.cache.lend(&id) {
            return Ok(loan);
        }
        let Some(layer) = self.settled_layer(&id).await? else {
            // Never a 404 or a 410, on which clients would delete the sandbox.
            return refuse(Code::Unavailable, format_args!("The files of {id} have just been removed."));
        };
        if let Some(node) = layer.node.as_ref().filter(|_| layer.pinned) {
            let is_member = *node != cluster.node && self.peer(node).await.is_some();
            return Err(if is_member { elsewhere(node) } else { pinned::away(&id, node) });
        }
        let Chain { bytes, size, from, _loan } = self.layers_to(cluster, &layer).await?;
        let (target, scratch) = (volume(&id), volume(SessionId::random()));
        let replica = match &layer.content {
            Content::Image => Replica::Image,
            Content::Snapshot { image, .. } => Replica::Disk { image: volume(image), from },
            Content::Version { .. } => Replica::Drive { from },
            Content::Output { .. } => {
                return self.unpack_output(&id, bytes).await.map(|()| cluster.layers.cache.add(&layer));
            }
        };
        let kind = replica.kind();
        let work = if kind == VolumeKind::Image { target.clone() } else { scratch };
        let room = match &owner {
            Some(owner) => Some(self.storage.admit_copy(owner, layer.bytes).await?),
            None => None,
        };
        let made = async {
            self.replay(
                Tool::Replay { replica, volume: work.clone(), quota: self.max_layer_bytes(&layer) },
                bytes,
                size,
            )
            .await?;
            if let Some(room) = room {
                room.arrive((kind, work.clone())).await?;
            }
            match kind {
                VolumeKind::Image => self.keeper.seal_image(target).await,
                VolumeKind::Drive => self.keeper.take_version(work.clone(), target, None).await.map(drop),
                _ => self.keeper.snapshot(work.clone(), target, None).await.map(drop),
            }
        };
        let made = made.await;
        if made.is_err() || kind != VolumeKind::Image {
            log_failure(self.keeper.delete(kind, work).await);
        }
        made.map(|()| cluster.layers.cache.add(&layer))
    }

    async fn layers_to(&self, cluster: &Cluster, top: &LayerRecord) -> Result<Chain> {
        let (mut downloads, mut size, mut layer) = (Vec::new(), 0, top.clone());
        let (from, loan) = loop {
            let stored = layer.stored.ok_or("it is not stored").during("find a layer's base")?;
            size += stored.size;
            downloads
                .push(cluster.layers.bucket.get(&layer.id, Blob { size: stored.size, hash: stored.sha256 }));
            let Some(base) = stored.base else { break (None, Loan::default()) };
            if let Some(loan) = cluster.layers.cache.lend(&base) {
                break (Some(volume(base)), loan);
            }
            layer = self
                .store
                .get(base.as_str())
                .await?
                .ok_or("its record is missing")
                .during("find a layer's base")?;
        };
        downloads.reverse();
        Ok(Chain { bytes: stream::iter(downloads).flatten().boxed(), size, from, _loan: loan })
    }

    async fn replay(&self, tool: Tool, bytes: Download, size: u64) -> Result<()> {
        let mut broken = None;
        let input = bytes.map_err(|error| {
            broken = Some(error);
            io::Error::from(io::ErrorKind::UnexpectedEof)
        });
        let applied = self
            .run_tool_for::<()>(tool::PATIENCE + transfer_timeout(size), tool, StreamReader::new(input))
            .await;
        match broken.map_or(applied, Err) {
            // What the tool refuses is no mistake of the caller's.
            Err(Error::Refused(refusal)) if !matches!(refusal.code, Code::NoCapacity | Code::Unavailable) => {
                Err(refusal).during("apply a layer")
            }
            outcome => outcome,
        }
    }
}

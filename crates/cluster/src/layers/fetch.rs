//! Making a copy from layers. It takes its id only once every byte has been checked.

use std::io;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Error, Operations, Result, elsewhere, log_failure, refuse};
use forkyard_image::Blob;
use forkyard_model::{Code, NodeId, ProjectId, SessionId};
use forkyard_protocol::keeper::{Replica, Tool, VolumeId, VolumeKind};
use forkyard_runtime::{Download, KeeperClient, TOOL_TIMEOUT, ToolRunner, volume};
use forkyard_sandbox::Membership;
use forkyard_storage::StorageShares;
use forkyard_store::{Content, LayerRecord, Store};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::io::StreamReader;

use super::bucket::Bucket;
use super::cache::{CacheGuard, LayerCache};
use super::client::transfer_timeout;
use super::output::OutputLayers;
use super::pack::LayerPacker;
use super::pinned;
use super::wait::LayerWaiter;
use crate::members::Members;

/// A layer and those beneath it, down to the nearest that has a copy here.
struct Chain {
    bytes: Download,
    size: u64,
    /// That copy.
    from: Option<VolumeId>,
    _guard: CacheGuard,
}

#[derive(Debug, new)]
pub struct LayerFetcher {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    shares: Arc<StorageShares>,
    cache: Arc<LayerCache>,
    bucket: Bucket,
    tools: Arc<ToolRunner>,
    members: Arc<Members>,
    waiter: Arc<LayerWaiter>,
    output_layers: Arc<OutputLayers>,
    packer: Arc<LayerPacker>,
    node_id: NodeId,
}

impl LayerFetcher {
    /// Has a layer here for as long as the guard is kept. A snapshot's image must be here. A copy in the disks' pool has an `owner`.
    pub async fn fetch(
        self: &Arc<Self>,
        owner: Option<&ProjectId>,
        id: impl AsRef<str>,
    ) -> Result<CacheGuard> {
        let (owner, id) = (owner.cloned(), id.as_ref().to_owned());
        match self.cache.borrow(&id) {
            Some(guard) => Ok(guard),
            None => {
                self.operations
                    .run(self, |this| Box::pin(async move { this.download(owner, id).await }))
                    .await
            }
        }
    }

    async fn download(&self, owner: Option<ProjectId>, id: String) -> Result<CacheGuard> {
        let _turn = self.cache.lock_copy(&id).await;
        if let Some(guard) = self.cache.borrow(&id) {
            return Ok(guard);
        }
        let Some(layer) = self.waiter.settled_layer(&id).await? else {
            // Never a 404 or a 410, on which clients would delete the sandbox.
            return refuse(Code::Unavailable, format_args!("The files of {id} have just been removed."));
        };
        if let Some(node) = layer.node.as_ref().filter(|_| layer.pinned) {
            let is_member = *node != self.node_id && self.members.peer(node).await.is_some();
            return Err(if is_member { elsewhere(node) } else { pinned::away(&id, node) });
        }
        let Chain { bytes, size, from, _guard } = self.layers_to(&layer).await?;
        let (target, scratch) = (volume(&id), volume(SessionId::random()));
        let replica = match &layer.content {
            Content::Image => Replica::Image,
            Content::Snapshot { image, .. } => Replica::Disk { image: volume(image), from },
            Content::Version { .. } => Replica::Drive { from },
            Content::Output { .. } => {
                return self.output_layers.unpack(&id, bytes).await.map(|()| self.cache.add(&layer));
            }
        };
        let kind = replica.kind();
        let work = if kind == VolumeKind::Image { target.clone() } else { scratch };
        let room = match &owner {
            Some(owner) => Some(self.shares.admit_copy(owner, layer.copy_bytes()).await?),
            None => None,
        };
        let made = async {
            self.replay(
                Tool::Replay { replica, volume: work.clone(), quota: self.packer.max_layer_bytes(&layer) },
                bytes,
                size,
            )
            .await?;
            self.fetch_memory(&layer, &work).await?;
            if let Some(room) = room {
                room.arrive((kind, work.clone())).await?;
            }
            match kind {
                VolumeKind::Image => self.keeper.seal_image(target).await,
                VolumeKind::Drive => {
                    self.keeper.drives().take_version(work.clone(), target, None).await.map(drop)
                }
                _ => self.keeper.snapshot(work.clone(), target, None).await.map(drop),
            }
        };
        let made = made.await;
        let keeper = Arc::clone(&self.keeper);
        let delete = async move { log_failure(keeper.delete(kind, work).await).unwrap_or_default() };
        if made.is_err() || kind == VolumeKind::Drive {
            delete.await;
        } else if kind == VolumeKind::Disk {
            // Deleting takes as long as it has cached files, so the start that waits for the copy does not.
            self.operations.spawn(delete);
        }
        made.map(|()| self.cache.add(&layer))
    }

    async fn fetch_memory(&self, layer: &LayerRecord, disk: &VolumeId) -> Result<()> {
        let Some((object, size)) = layer.memory_object() else { return Ok(()) };
        let hash = layer.stored.as_ref().and_then(|stored| stored.memory_sha256.clone());
        let blob = Blob { size, hash: hash.ok_or("it is not stored").during("find a snapshot's memory")? };
        self.replay(Tool::ReceiveMemory { disk: disk.clone() }, self.bucket.get(&object, blob), size).await
    }

    async fn layers_to(&self, top: &LayerRecord) -> Result<Chain> {
        let (mut downloads, mut size, mut layer) = (Vec::new(), 0, top.clone());
        let (from, guard) = loop {
            let stored = layer.stored.ok_or("it is not stored").during("find a layer's base")?;
            size += stored.size;
            downloads.push(self.bucket.get(&layer.id, Blob { size: stored.size, hash: stored.sha256 }));
            let Some(base) = stored.base else { break (None, CacheGuard::default()) };
            if let Some(guard) = self.cache.borrow(&base) {
                break (Some(volume(base)), guard);
            }
            layer = self
                .store
                .get(base.as_str())
                .await?
                .ok_or("its record is missing")
                .during("find a layer's base")?;
        };
        downloads.reverse();
        Ok(Chain { bytes: stream::iter(downloads).flatten().boxed(), size, from, _guard: guard })
    }

    async fn replay(&self, tool: Tool, bytes: Download, size: u64) -> Result<()> {
        let mut broken = None;
        let input = bytes.map_err(|error| {
            broken = Some(error);
            io::Error::from(io::ErrorKind::UnexpectedEof)
        });
        let applied = self
            .tools
            .run_for::<()>(TOOL_TIMEOUT + transfer_timeout(size), tool, StreamReader::new(input))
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

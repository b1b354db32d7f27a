//! From an image's bytes to a sealed volume. Each layer is applied by a tool sandbox of its own.

use std::io::SeekFrom;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use forkyard_image::{Archive, Extent};
use forkyard_protocol::agent::Layer;
use forkyard_protocol::keeper::{Filter, Tool, VolumeKind};
use forkyard_store::{Batch, Charge, Durability, ImageRecord};
use forkyard_wire::{ApiError, Code, ImageId, ProjectId};
use futures_util::{Stream, TryStreamExt};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};

use crate::agent::line;
use crate::error::{During, Result, log_failure, refuse};
use crate::keeper::volume;
use crate::{Control, clock, tool};

/// The largest archive or download, and the most that one may unpack to.
pub const MAX_IMAGE_BYTES: u64 = 32 << 30;
/// So that the limit on a project's bytes also bounds its records.
const LEAST_CHARGE: u64 = 64 << 20;
const CHUNK_BYTES: usize = 1024 * 1024;

impl Control {
    /// Writes to a file that has no name, and so cannot be left behind.
    pub(crate) async fn spool(&self, chunks: impl Stream<Item = Result<Bytes, ApiError>>) -> Result<File> {
        let file = tempfile::tempfile_in(&self.directory).during("store the archive")?;
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, File::from_std(file));
        let (mut chunks, mut size) = (pin!(chunks), 0);
        while let Some(chunk) = chunks.try_next().await? {
            size += chunk.len() as u64;
            if size > MAX_IMAGE_BYTES {
                return refuse(
                    Code::PayloadTooLarge,
                    format_args!("The archive is over {MAX_IMAGE_BYTES} bytes."),
                );
            }
            let spare = self.host_space()?.free_bytes.saturating_sub(self.config.host_reserve);
            if forkyard_share::room(size, spare) == 0 {
                return refuse(Code::NoCapacity, "The host's disk has no room for the archive.");
            }
            writer.write_all(&chunk).await.during("store the archive")?;
        }
        writer.flush().await.during("store the archive")?;
        Ok(writer.into_inner())
    }

    /// The caller holds the digest's lock, and records the image. Must not be dropped midway.
    pub(super) async fn unpack(
        self: &Arc<Self>,
        archive: &Archive,
        mut file: File,
        max_bytes: u64,
    ) -> Result<ImageRecord> {
        let id = ImageId::random();
        if let Err(error) = self.fill(&id, archive, &mut file, max_bytes).await {
            log_failure(self.keeper.delete(VolumeKind::Image, volume(&id)).await);
            return Err(error);
        }
        let config = archive.config();
        let image = ImageRecord {
            id,
            digest: archive.digest().to_owned(),
            user: config.user.clone().unwrap_or_else(|| "0".to_owned()),
            cwd: format!("/{}", config.working_dir.as_deref().unwrap_or_default().trim_start_matches('/')),
            env: config.env.clone(),
            size_bytes: archive.size(),
            created_at: clock::now(),
            private: true,
            charge: None,
        };
        // So every image on record is in the bucket.
        if let Some(cluster) = &self.cluster {
            let record =
                async |stored: Batch| Ok(self.store.commit(stored.put(&image), Durability::Disk).await?);
            self.store_new(cluster, None, self.image_layer(&image.id).await?, record).await?;
        }
        Ok(image)
    }

    /// As [`Self::unpack`], within what is left of the project's limit. Also records the image, with its charge.
    pub(super) async fn unpack_for(
        self: &Arc<Self>,
        project: &ProjectId,
        archive: &Archive,
        file: File,
    ) -> Result<ImageRecord> {
        let _turn = self.images.charging.exclusive(project.clone()).await;
        let charges = self.store.all::<ImageRecord>().await?.into_iter().filter_map(|image| image.charge);
        let used: u64 = charges.filter(|charge| charge.project == *project).map(|charge| charge.bytes).sum();
        let (limit, left) = (self.config.pull_limit, self.config.pull_limit.saturating_sub(used));
        if left < LEAST_CHARGE {
            let advice =
                "Remove some with `forkyard image rm`, and the sandboxes and snapshots that have them";
            return refuse(
                Code::ImagePullFailed,
                format_args!("The project's pulled images take {used} of its {limit} bytes. {advice}."),
            );
        }
        let room = self.storage.admit_image(&self.project_record(project).await?, LEAST_CHARGE).await?;
        let image = self.unpack(archive, file, left.min(room).min(MAX_IMAGE_BYTES)).await?;
        let bytes =
            log_failure(self.keeper.measure(VolumeKind::Image, volume(&image.id)).await).unwrap_or(left);
        let image = ImageRecord {
            charge: Some(Charge { project: project.clone(), bytes: bytes.max(LEAST_CHARGE) }),
            ..image
        };
        self.store.put(&image).await?;
        Ok(image)
    }

    /// Whether the image is on record and its files are gone. A cluster's are in its bucket.
    pub(super) async fn is_lost(&self, image: &ImageRecord) -> Result<bool> {
        Ok(self.cluster.is_none()
            && !self.keeper.volumes(VolumeKind::Image, Filter::Sealed).await?.contains(&volume(&image.id)))
    }

    /// The image with the archive's digest, if one is on record. If its files are gone, it gets them back under
    /// the same id, so its snapshots open again. The caller holds the digest's lock.
    pub(super) async fn known_image(
        &self,
        archive: &Archive,
        file: &mut File,
    ) -> Result<Option<ImageRecord>> {
        let Some(image) = self.store.image_with_digest(archive.digest()).await? else { return Ok(None) };
        if self.is_lost(&image).await? {
            self.keeper.delete(VolumeKind::Image, volume(&image.id)).await?;
            self.fill(&image.id, archive, file, MAX_IMAGE_BYTES).await?;
        }
        Ok(Some(image))
    }

    async fn fill(&self, id: &ImageId, archive: &Archive, file: &mut File, max_bytes: u64) -> Result<()> {
        self.keeper.create_image(volume(id), max_bytes).await?;
        let started = Instant::now();
        // Applying a layer also makes the mount points, so an image without any gets an empty one.
        let empty = archive.layers().is_empty().then_some(&Extent { offset: 0, size: 0 });
        for layer in archive.layers().iter().chain(empty) {
            if started.elapsed() > tool::PATIENCE {
                return refuse(Code::PayloadTooLarge, "The image's layers take too long to unpack.");
            }
            file.seek(SeekFrom::Start(layer.offset)).await.during("read the archive")?;
            let header = line(&Layer { max_bytes });
            let input = header.as_slice().chain((&mut *file).take(layer.size));
            self.run_tool::<()>(Tool::Unpack { image: volume(id) }, input).await?;
        }
        self.keeper.seal_image(volume(id)).await
    }
}

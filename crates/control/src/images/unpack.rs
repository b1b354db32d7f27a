//! From an image's bytes to a sealed volume. Each layer is applied by a tool sandbox of its own.

use std::io::SeekFrom;
use std::pin::pin;
use std::time::Instant;

use bytes::Bytes;
use forkyard_image::{Archive, Extent};
use forkyard_protocol::agent::Layer;
use forkyard_protocol::keeper::{Tool, VolumeKind};
use forkyard_store::ImageRecord;
use forkyard_wire::{ApiError, Code, ImageId};
use futures_util::{Stream, TryStreamExt};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};

use crate::agent::line;
use crate::error::{During, Result, log_failure, refuse};
use crate::keeper::volume;
use crate::{Control, clock, tool};

/// The largest archive or download, and the most that one may unpack to.
pub const MAX_IMAGE_BYTES: u64 = 32 << 30;
const CHUNK_BYTES: usize = 1024 * 1024;

impl Control {
    /// Writes to a file that has no name, and so cannot be left behind.
    pub(super) async fn spool(&self, chunks: impl Stream<Item = Result<Bytes, ApiError>>) -> Result<File> {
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
            if !self.host_has_room() {
                return refuse(Code::NoCapacity, "The host's disk has no room for the archive.");
            }
            writer.write_all(&chunk).await.during("store the archive")?;
        }
        writer.flush().await.during("store the archive")?;
        Ok(writer.into_inner())
    }

    /// The caller holds the digest's lock, and records the image. Must not be dropped midway.
    pub(super) async fn unpack(&self, archive: &Archive, file: File) -> Result<ImageRecord> {
        let id = ImageId::random();
        if let Err(error) = self.fill(&id, archive, file).await {
            log_failure(self.keeper.delete(VolumeKind::Image, volume(&id)).await);
            return Err(error);
        }
        let config = archive.config();
        Ok(ImageRecord {
            id,
            digest: archive.digest().to_owned(),
            user: config.user.clone().unwrap_or_else(|| "0".to_owned()),
            cwd: format!("/{}", config.working_dir.as_deref().unwrap_or_default().trim_start_matches('/')),
            env: config.env.clone(),
            size_bytes: archive.size(),
            created_at: clock::now(),
            private: true,
        })
    }

    async fn fill(&self, id: &ImageId, archive: &Archive, mut file: File) -> Result<()> {
        self.keeper.create_image(volume(id), MAX_IMAGE_BYTES).await?;
        let started = Instant::now();
        // Applying a layer also makes the mount points, so an image without any gets an empty one.
        let empty = archive.layers().is_empty().then_some(&Extent { offset: 0, size: 0 });
        for layer in archive.layers().iter().chain(empty) {
            if started.elapsed() > tool::PATIENCE {
                return refuse(Code::PayloadTooLarge, "The image's layers take too long to unpack.");
            }
            file.seek(SeekFrom::Start(layer.offset)).await.during("read the archive")?;
            let header = line(&Layer { max_bytes: MAX_IMAGE_BYTES });
            let input = header.as_slice().chain((&mut file).take(layer.size));
            self.run_tool::<()>(Tool::Unpack { image: volume(id) }, input).await?;
        }
        self.keeper.seal_image(volume(id)).await
    }
}

//! Importing and listing images.

use std::io::{self, SeekFrom};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use forkyard_image::Archive;
use forkyard_protocol::agent::Layer;
use forkyard_protocol::keeper::{Tool, VolumeKind};
use forkyard_store::{Batch, Durability, ImageName, ImageRecord};
use forkyard_wire::{ApiError, Code, Image, ImageId, check_image_name};
use futures_util::{Stream, StreamExt};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};

use crate::agent::line;
use crate::error::{During, Result, log_failure, refuse};
use crate::keeper::volume;
use crate::machine::without_default_tag;
use crate::{Control, clock, tool, view};

/// The largest archive, and the most that one may unpack to.
pub const MAX_IMAGE_BYTES: u64 = 32 << 30;
const CHUNK_BYTES: usize = 1024 * 1024;

impl Control {
    pub async fn images(&self) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        for named in self.store.all::<ImageName>().await? {
            images.push(view::image(named.name, self.image(&named.image).await?));
        }
        Ok(images)
    }

    /// Unpacks an OCI archive, unless its image is here already, and points `name` at it.
    pub async fn import_image(
        self: &Arc<Self>,
        name: String,
        upload: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Image> {
        check_image_name("name", &name)?;
        if name.contains('@') {
            return Err(ApiError::invalid("name", "an image's digest is not part of its name").into());
        }
        let name = without_default_tag(&name).to_owned();
        let file = self.receive(upload).await?;
        let copy = file.try_clone().await.during("read the archive")?.into_std().await;
        let archive = tokio::task::spawn_blocking(|| Archive::open(copy)).await.during("read the archive")?;
        let archive = match archive {
            Err(forkyard_image::Error::Read(_)) | Ok(_) => archive.during("read the archive")?,
            Err(error) => return refuse(Code::BadRequest, format_args!("Invalid image archive: {error}.")),
        };

        self.to_the_end(|control| async move {
            let _lock = control.image_locks.exclusive(archive.digest().to_owned()).await;
            let image = match control.store.image_with_digest(archive.digest()).await? {
                Some(image) => image,
                None => control.unpack(&archive, file).await?,
            };
            let named = ImageName { name, image: image.id.clone() };
            control.store.commit(Batch::new().put(&image).put(&named), Durability::Disk).await?;
            Ok(view::image(named.name, image))
        })
        .await
    }

    /// Spools the upload to a file that has no name, and so cannot be left behind.
    async fn receive(&self, upload: impl Stream<Item = io::Result<Bytes>>) -> Result<File> {
        let file = tempfile::tempfile_in(&self.directory).during("store the archive")?;
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, File::from_std(file));
        let (mut upload, mut size) = (pin!(upload), 0);
        while let Some(chunk) = upload.next().await {
            let chunk = chunk
                .map_err(|error| Code::BadRequest.because(format_args!("The upload broke off: {error}.")))?;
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

    async fn unpack(&self, archive: &Archive, file: File) -> Result<ImageRecord> {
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
            cwd: config.working_dir.clone().unwrap_or_else(|| "/".to_owned()),
            env: config.env.clone(),
            size_bytes: archive.layers().iter().map(|layer| layer.size).sum(),
            created_at: clock::now(),
        })
    }

    async fn fill(&self, id: &ImageId, archive: &Archive, mut file: File) -> Result<()> {
        self.keeper.create_image(volume(id), MAX_IMAGE_BYTES).await?;
        let started = Instant::now();
        for layer in archive.layers() {
            if started.elapsed() > tool::PATIENCE {
                return refuse(Code::PayloadTooLarge, "The image's layers take too long to unpack.");
            }
            file.seek(SeekFrom::Start(layer.offset)).await.during("read the archive")?;
            let header = line(&Layer { gzip: layer.gzip, max_bytes: MAX_IMAGE_BYTES });
            let input = header.as_slice().chain((&mut file).take(layer.size));
            self.run_tool::<()>(Tool::Unpack { image: volume(id) }, input).await?;
        }
        self.keeper.seal_image(volume(id)).await
    }
}

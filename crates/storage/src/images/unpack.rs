//! From an image's bytes to a sealed volume. Each layer is applied by a tool sandbox of its own.

use std::io::SeekFrom;
use std::sync::Arc;
use std::time::Instant;

use derive_new::new;
use forkyard_common::{ClusterLocks, During, Records, Result, clock, log_failure, refuse};
use forkyard_image::{Archive, Extent};
use forkyard_model::{Code, ImageId, MAX_IMAGE_BYTES, ProjectId};
use forkyard_protocol::agent::Layer;
use forkyard_protocol::keeper::{Tool, VolumeKind};
use forkyard_runtime::{KeeperClient, TOOL_TIMEOUT, ToolRunner, line, volume};
use forkyard_store::{ImageCharge, ImageRecord, Store};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::capacity::shares::StorageShares;
use crate::volumes::VolumeStore;

/// So that the limit on a project's bytes also bounds its records.
const LEAST_CHARGE: u64 = 64 << 20;
#[derive(Debug, new)]
pub struct ImageUnpacker {
    /// Held while an image is unpacked at a project's cost.
    #[new(value = r#"ClusterLocks::new("pulls", &store)"#)]
    charging: ClusterLocks<ProjectId>,
    store: Store,
    keeper: Arc<KeeperClient>,
    shares: Arc<StorageShares>,
    volumes: Arc<dyn VolumeStore>,
    tools: Arc<ToolRunner>,
    pull_limit: u64,
}

impl ImageUnpacker {
    /// The caller holds the digest's lock, and records the image. Must not be dropped midway.
    pub async fn unpack(&self, archive: &Archive, mut file: File, max_bytes: u64) -> Result<ImageRecord> {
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
        self.volumes.add_image(&image).await?;
        Ok(image)
    }

    /// As [`Self::unpack`], within what is left of the project's limit. Also records the image, with its charge.
    pub async fn unpack_for(
        &self,
        project: &ProjectId,
        archive: &Archive,
        file: File,
    ) -> Result<ImageRecord> {
        let _turn = self.charging.exclusive(project.clone()).await;
        let charges = self.store.all::<ImageRecord>().await?.into_iter().filter_map(|image| image.charge);
        let used: u64 = charges.filter(|charge| charge.project == *project).map(|charge| charge.bytes).sum();
        let (limit, left) = (self.pull_limit, self.pull_limit.saturating_sub(used));
        if left < LEAST_CHARGE {
            let advice =
                "Remove some with `forkyard image rm`, and the sandboxes and snapshots that have them";
            return refuse(
                Code::ImagePullFailed,
                format_args!("The project's pulled images take {used} of its {limit} bytes. {advice}."),
            );
        }
        let room = self.shares.admit_image(&self.store.project_record(project).await?, LEAST_CHARGE).await?;
        let image = self.unpack(archive, file, left.min(room).min(MAX_IMAGE_BYTES)).await?;
        let bytes =
            log_failure(self.keeper.measure(VolumeKind::Image, volume(&image.id)).await).unwrap_or(left);
        let image = ImageRecord {
            charge: Some(ImageCharge { project: project.clone(), bytes: bytes.max(LEAST_CHARGE) }),
            ..image
        };
        self.store.put(&image).await?;
        Ok(image)
    }

    /// The image with the archive's digest, if one is on record. If its files are gone, it gets them back under
    /// the same id, so its snapshots open again. The caller holds the digest's lock.
    pub async fn known_image(&self, archive: &Archive, file: &mut File) -> Result<Option<ImageRecord>> {
        let Some(image) = self.store.image_with_digest(archive.digest()).await? else { return Ok(None) };
        if self.volumes.has_lost(&image).await? {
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
            if started.elapsed() > TOOL_TIMEOUT {
                return refuse(Code::PayloadTooLarge, "The image's layers take too long to unpack.");
            }
            file.seek(SeekFrom::Start(layer.offset)).await.during("read the archive")?;
            let header = line(&Layer { max_bytes });
            let input = header.as_slice().chain((&mut *file).take(layer.size));
            self.tools.run::<()>(Tool::Unpack { image: volume(id) }, input).await?;
        }
        self.keeper.seal_image(volume(id)).await
    }
}

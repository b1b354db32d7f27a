//! Listing, importing and naming images, and removing those that nothing refers to.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use derive_new::new;
use forkyard_common::{During, Operations, Records, Result, clock, log_failure, refuse};
use forkyard_image::Archive;
use forkyard_model::{
    AliasRequest, ApiError, Code, Image, ImageId, MAX_IMAGE_BYTES, Reference, check_image_name,
};
use forkyard_protocol::keeper::VolumeKind;
use forkyard_runtime::{KeeperClient, volume};
use forkyard_store::{Batch, Durability, ImageName, ImageRecord, ProjectRecord, PulledImage, Store};
use futures_util::{Stream, TryStreamExt};

use super::describe::{describe_image, describe_pull};
use super::names::{Images, missing_image, without_default_tag};
use super::unpack::ImageUnpacker;
use crate::capacity::host_disk::HostDisk;

/// Whoever keeps guests running on images that no record ties them to.
#[async_trait]
pub trait ImageObserver: Debug + Send + Sync {
    /// One of the operator's names now stands for another image.
    async fn names_changed(&self);

    /// Returns once it no longer uses these images.
    async fn release(&self, images: &[ImageId]);
}

#[derive(Debug, new)]
pub struct ImageCatalog {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    image_observer: Arc<dyn ImageObserver>,
    disk: Arc<HostDisk>,
    images: Arc<Images>,
    unpacker: Arc<ImageUnpacker>,
}

impl ImageCatalog {
    /// The operator's, and then the project's own.
    pub async fn list(&self, project: &ProjectRecord) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        // An image whose name has just gone may be gone too.
        for named in self.store.all::<ImageName>().await? {
            images.extend(self.store.get(&named.image).await?.map(|image| describe_image(named.name, image)));
        }
        for pulled in self.store.pulled_images(&project.id).await? {
            images.extend(self.store.get(&pulled.image).await?.map(|image| describe_pull(pulled, image)));
        }
        Ok(images)
    }

    /// Unpacks an archive, unless its image is here already, and points `name` at it.
    pub async fn import(
        self: &Arc<Self>,
        name: String,
        upload: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Image> {
        let name = shared_name(&name)?;
        let broke_off = |error| Code::BadRequest.because(format_args!("The upload broke off: {error}."));
        let mut file = self.disk.spool(upload.map_err(broke_off)).await?;
        let copy = file.try_clone().await.during("read the archive")?.into_std().await;
        let archive = tokio::task::spawn_blocking(|| Archive::open(copy)).await.during("read the archive")?;
        let archive = match archive {
            Err(forkyard_image::Error::Read(_)) | Ok(_) => archive.during("read the archive")?,
            Err(error) => return refuse(Code::BadRequest, format_args!("Invalid image archive: {error}.")),
        };
        self.operations
            .run(self, |this| async move {
                let _naming = this.images.lock_digest(archive.digest()).await;
                let image = match this.unpacker.known_image(&archive, &mut file).await? {
                    Some(image) => image,
                    None => this.unpacker.unpack(&archive, file, MAX_IMAGE_BYTES).await?,
                };
                this.share(name, image).await
            })
            .await
    }

    /// Points `name`, for every project, at an image that `project` can use.
    pub async fn alias(&self, project: &ProjectRecord, name: &str, request: AliasRequest) -> Result<Image> {
        let name = shared_name(name)?;
        check_image_name("image", &request.image)?;
        let image = self.images.find_image(&project.id, &request.image).await?;
        let image = image.ok_or_else(|| missing_image(&request.image))?;
        let _naming = self.images.lock_digest(&image.digest).await;
        let _using = self.images.use_image(&image.id).await?;
        self.share(name, image).await
    }

    /// The caller holds the digest's lock.
    async fn share(&self, name: String, image: ImageRecord) -> Result<Image> {
        let image = ImageRecord { private: false, ..image };
        let named = ImageName { name, image: image.id.clone() };
        let mut batch = Batch::new().put(&image).put(&named);
        // A pulled image that so loses its last name is again for those who pulled it alone.
        let (moved, others): (Vec<_>, Vec<_>) =
            self.store.all::<ImageName>().await?.into_iter().partition(|old| old.name == named.name);
        let mut _using = None;
        if let Some(old) =
            moved.first().filter(|old| others.iter().chain([&named]).all(|other| other.image != old.image))
        {
            _using = Some(self.images.use_image(&old.image).await?);
            let displaced = self.store.image_record(&old.image).await?;
            batch = batch.put(&ImageRecord { private: displaced.charge.is_some(), ..displaced });
        }
        self.store.commit(batch, Durability::Disk).await?;
        self.image_observer.names_changed().await;
        Ok(describe_image(named.name, image))
    }

    /// Removes one of the operator's names. With the last, the image's digest no longer opens it to all.
    pub async fn delete(self: &Arc<Self>, name: &str) -> Result<Image> {
        let Some(named) = self.store.get::<ImageName>(&shared_name(name)?).await? else {
            return refuse(Code::NotFound, format_args!("There is no image named '{name}'."));
        };
        let image = self.store.image_record(&named.image).await?;
        self.remove_and_collect(|this| async move {
            let _naming = this.images.lock_digest(&image.digest).await;
            let _using = this.images.use_image(&image.id).await?;
            let names = this.store.all::<ImageName>().await?;
            let private = !names.iter().any(|other| other.image == image.id && other.name != named.name);
            let image = ImageRecord { private, ..image };
            this.store.commit(Batch::new().remove(&named).put(&image), Durability::Disk).await?;
            Ok(describe_image(named.name, image))
        })
        .await
    }

    pub async fn delete_pulled(self: &Arc<Self>, project: &ProjectRecord, name: &str) -> Result<Image> {
        let Some((pulled, image)) =
            self.images.pulled_image(&project.id, &Reference::parse("name", name)?).await?
        else {
            return refuse(
                Code::NotFound,
                format_args!("This project has not pulled an image named '{name}'."),
            );
        };
        self.remove_and_collect(|this| async move {
            this.store.commit(Batch::new().remove(&pulled), Durability::Disk).await?;
            Ok(describe_pull(pulled, image))
        })
        .await
    }

    async fn remove_and_collect<F>(self: &Arc<Self>, remove: impl FnOnce(Arc<Self>) -> F) -> Result<Image>
    where
        F: Future<Output = Result<Image>> + Send + 'static,
    {
        let removal = remove(Arc::clone(self));
        self.operations
            .run(self, |this| async move {
                let removed = removal.await?;
                log_failure(this.collect().await);
                Ok(removed)
            })
            .await
    }

    /// Waits for no image's lock: one that is busy is left for the next time.
    pub async fn collect(&self) -> Result<()> {
        expire_pulls(&self.store).await?;
        if self.store.unused_images().await?.is_empty() {
            return Ok(());
        }
        let unused = self.unused_images().await?;
        self.image_observer.release(&unused.iter().map(|image| image.id.clone()).collect::<Vec<_>>()).await;
        let mut locks = HashMap::new();
        for image in unused {
            locks.extend(self.images.try_lock_image(&image).await.map(|held| (image.id, held)));
        }
        // Only under their locks do the records stay as they are read.
        for image in self.unused_images().await?.into_iter().filter(|image| locks.contains_key(&image.id)) {
            let removal = self.keeper.unclaim(Batch::new().remove(&image), &volume(&image.id));
            self.store.commit(removal, Durability::Disk).await?;
            tracing::info!("removing the image {}, which nothing uses", image.digest);
            log_failure(self.keeper.delete(VolumeKind::Image, volume(&image.id)).await);
        }
        Ok(())
    }

    /// Sessions are read first, since a stop hands an image over from a session to a snapshot.
    async fn unused_images(&self) -> Result<Vec<ImageRecord>> {
        let sessions = self.store.all_unfinished_sessions().await?;
        let mut unused = self.store.unused_images().await?;
        unused.retain(|image| !sessions.iter().any(|session| session.machine.image == image.id));
        Ok(unused)
    }
}

/// One of the operator's names, as it is stored.
fn shared_name(name: &str) -> Result<String, ApiError> {
    check_image_name("name", name)?;
    if name.contains('@') {
        return Err(ApiError::invalid("name", "an image's digest is not part of its name"));
    }
    Ok(without_default_tag(name).to_owned())
}

async fn expire_pulls(store: &Store) -> Result<()> {
    let time = clock::for_expiry();
    let mut due = store.all::<PulledImage>().await?;
    due.retain(|pulled| pulled.expires_at.is_some_and(|expiry| expiry <= time));
    store.commit(Batch::new().remove_pulls_expired_by(time), Durability::Process).await?;
    for PulledImage { id, project, reference, .. } in due {
        if store.get::<PulledImage>(&id).await?.is_none() {
            tracing::info!("the pulled image {reference} of {project} has expired");
        }
    }
    Ok(())
}

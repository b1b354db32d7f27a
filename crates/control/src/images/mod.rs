//! Images, and who may use which.
//!
//! An image is unpacked once, whoever brings it, and is reached through a name. The operator's names are
//! for every project. A pull gives a name to the pulling project alone, so no other can see it, use it or
//! be affected by it. Knowing a digest opens only what a name of either kind has opened.

mod aliases;
mod collect;
mod login_expiry;
mod logins;
mod names;
mod pull;
mod unpack;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use forkyard_image::Archive;
use forkyard_store::{Batch, Durability, ImageName, ImageRecord, Project, Store};
use forkyard_wire::{AliasRequest, ApiError, Code, Image, ImageId, ProjectId, check_image_name};
use futures_util::{Stream, TryStreamExt};

pub use self::aliases::runtime_directory;
pub use self::unpack::MAX_IMAGE_BYTES;

use self::names::without_default_tag;
use self::pull::Pulls;
use crate::error::{During, Result, refuse};
use crate::locks::{ClusterLocks, Locks};
use crate::{Control, view};

#[derive(Debug)]
pub struct Images {
    /// By digest. Held while an image is unpacked, given a name, or removed.
    naming: ClusterLocks<String>,
    /// Shared by whatever needs an image that no record may name yet or still, and exclusive for removal.
    /// Against another node's removal, the records' foreign keys stand instead.
    using: Locks<ImageId>,
    /// Held while a project's logins are counted and changed.
    logins: ClusterLocks<ProjectId>,
    /// Held while an image is unpacked at a project's cost.
    charging: ClusterLocks<ProjectId>,
    pulls: Pulls,
}

impl Images {
    pub fn new(store: &Store) -> Self {
        Self {
            naming: ClusterLocks::new("image", store),
            using: Locks::default(),
            logins: ClusterLocks::new("logins", store),
            charging: ClusterLocks::new("pulls", store),
            pulls: Pulls::default(),
        }
    }
}

impl Control {
    /// The operator's, and then the project's own.
    pub async fn images(&self, project: &Project) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        // An image whose name has just gone may be gone too.
        for named in self.store.all::<ImageName>().await? {
            images.extend(self.store.get(&named.image).await?.map(|image| view::image(named.name, image)));
        }
        for pulled in self.store.pulled_images(&project.id).await? {
            images
                .extend(self.store.get(&pulled.image).await?.map(|image| view::pulled_image(pulled, image)));
        }
        Ok(images)
    }

    /// Unpacks an archive, unless its image is here already, and points `name` at it.
    pub async fn import_image(
        self: &Arc<Self>,
        name: String,
        upload: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Image> {
        let name = shared_name(&name)?;
        let broke_off = |error| Code::BadRequest.because(format_args!("The upload broke off: {error}."));
        let mut file = self.spool(upload.map_err(broke_off)).await?;
        let copy = file.try_clone().await.during("read the archive")?.into_std().await;
        let archive = tokio::task::spawn_blocking(|| Archive::open(copy)).await.during("read the archive")?;
        let archive = match archive {
            Err(forkyard_image::Error::Read(_)) | Ok(_) => archive.during("read the archive")?,
            Err(error) => return refuse(Code::BadRequest, format_args!("Invalid image archive: {error}.")),
        };
        self.to_the_end(|control| async move {
            let _naming = control.images.naming.exclusive(archive.digest().to_owned()).await;
            let image = match control.known_image(&archive, &mut file).await? {
                Some(image) => image,
                None => control.unpack(&archive, file, MAX_IMAGE_BYTES).await?,
            };
            control.share(name, image).await
        })
        .await
    }

    /// Points `name`, for every project, at an image that `project` can use.
    pub async fn alias_image(&self, project: &Project, name: &str, request: AliasRequest) -> Result<Image> {
        let name = shared_name(name)?;
        check_image_name("image", &request.image)?;
        let image = self.find_image(&project.id, &request.image).await?;
        let image = image.ok_or_else(|| names::missing(&request.image))?;
        let _naming = self.images.naming.exclusive(image.digest.clone()).await;
        let _using = self.use_image(&image.id).await?;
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
            _using = Some(self.use_image(&old.image).await?);
            let displaced = self.image(&old.image).await?;
            batch = batch.put(&ImageRecord { private: displaced.charge.is_some(), ..displaced });
        }
        self.store.commit(batch, Durability::Disk).await?;
        self.expect_defaults().await;
        Ok(view::image(named.name, image))
    }

    pub(crate) async fn image(&self, id: &ImageId) -> Result<ImageRecord> {
        self.store.get(id).await?.ok_or("its record is missing").during("find the image")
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

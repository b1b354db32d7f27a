//! Removing names, and then the images that nothing refers to.

use std::collections::HashMap;
use std::sync::Arc;

use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Batch, Durability, ImageName, ImageRecord, Project, PulledImage, Store};
use forkyard_wire::{Code, Image, ImageId, Reference};

use super::shared_name;
use crate::error::{Result, log_failure, refuse};
use crate::keeper::volume;
use crate::locks::Reading;
use crate::{Control, clock, view};

impl Control {
    /// Removes one of the operator's names. With the last, the image's digest no longer opens it to all.
    pub async fn delete_image(self: &Arc<Self>, name: &str) -> Result<Image> {
        let Some(named) = self.store.get::<ImageName>(&shared_name(name)?).await? else {
            return refuse(Code::NotFound, format_args!("There is no image named '{name}'."));
        };
        let image = self.image(&named.image).await?;
        self.remove_and_collect(|control| async move {
            let _naming = control.images.naming.exclusive(image.digest.clone()).await;
            let _using = control.use_image(&image.id).await?;
            let names = control.store.all::<ImageName>().await?;
            let private = !names.iter().any(|other| other.image == image.id && other.name != named.name);
            let image = ImageRecord { private, ..image };
            control.store.commit(Batch::new().remove(&named).put(&image), Durability::Disk).await?;
            Ok(view::image(named.name, image))
        })
        .await
    }

    pub async fn delete_pulled_image(self: &Arc<Self>, project: &Project, name: &str) -> Result<Image> {
        let Some((pulled, image)) = self.pulled_image(&project.id, &Reference::parse("name", name)?).await?
        else {
            return refuse(
                Code::NotFound,
                format_args!("This project has not pulled an image named '{name}'."),
            );
        };
        self.remove_and_collect(|control| async move {
            control.store.commit(Batch::new().remove(&pulled), Durability::Disk).await?;
            Ok(view::pulled_image(pulled, image))
        })
        .await
    }

    async fn remove_and_collect<F>(self: &Arc<Self>, remove: impl FnOnce(Arc<Self>) -> F) -> Result<Image>
    where
        F: Future<Output = Result<Image>> + Send + 'static,
    {
        let removal = remove(Arc::clone(self));
        self.to_the_end(|control| async move {
            let removed = removal.await?;
            log_failure(control.collect_images().await);
            Ok(removed)
        })
        .await
    }

    /// Keeps an image from being collected.
    pub(crate) async fn use_image(&self, id: &ImageId) -> Result<Reading> {
        let using = self.images.using.shared(id.clone()).await;
        match self.store.get::<ImageRecord>(id).await? {
            Some(_) => Ok(using),
            None => refuse(Code::NotFound, "The `image` has just been removed."),
        }
    }

    /// Waits for no image's lock: one that is busy is left for the next time.
    pub(crate) async fn collect_images(&self) -> Result<()> {
        expire_pulls(&self.store).await?;
        if self.store.unused_images().await?.is_empty() {
            return Ok(());
        }
        let unused = self.unused_images().await?;
        self.scrap_prepared(|id| unused.iter().any(|image| image.id == *id)).await;
        let mut locks = HashMap::new();
        for image in unused {
            let naming = self.images.naming.try_exclusive(image.digest).await;
            locks.extend(
                naming.zip(self.images.using.try_exclusive(image.id.clone())).map(|held| (image.id, held)),
            );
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

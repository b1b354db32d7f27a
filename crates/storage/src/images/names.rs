//! From the name of a runtime or an image to one that a project may use, and the locks that keep it there.

use derive_new::new;
use forkyard_common::{ClusterLocks, ExclusiveLock, Guard, Locks, ReadLock, Result, refuse};
use forkyard_model::{ApiError, Code, ImageId, ProjectId, Reference};
use forkyard_store::{ImageName, ImageRecord, Machine, PulledImage, Store};

use super::aliases::{self, DEFAULT_RECIPE, MANAGED, RUNTIMES};
use super::machine::machine_of;

/// Vercel's registry, whose name may stand before an image's.
const VERCELS_REGISTRY: &str = "vcr.vercel.com/";

#[derive(Debug, new)]
pub struct Images {
    /// By digest.
    #[new(value = r#"ClusterLocks::new("image", &store)"#)]
    naming: ClusterLocks<String>,
    /// Shared by whatever needs an image that no record may name yet or still, and exclusive for removal.
    /// Against another node's removal, the records' foreign keys stand instead.
    #[new(default)]
    using: Locks<ImageId>,
    store: Store,
}

impl Images {
    pub async fn machine_of_runtime(&self, runtime: &str) -> Result<Machine> {
        if aliases::runtime_directory(runtime).is_none() {
            let known = RUNTIMES.map(|(known, _)| known).join(", ");
            let problem = format_args!("there are {known}, not '{runtime}'; other images go in `image`");
            return Err(ApiError::invalid("runtime", problem).into());
        }
        let image = self.shared_image_named(runtime).await?.ok_or_else(|| missing_image(runtime))?;
        Ok(machine_of(&image, None, Some(runtime)))
    }

    /// Looks among the operator's names, and then among the project's pulls.
    pub async fn find_image(&self, project: &ProjectId, text: &str) -> Result<Option<ImageRecord>> {
        let (name, digest) = split(text);
        let reference = Reference::parse("image", text).ok();
        let found = match digest {
            Some(digest) => self.usable_image(project, digest).await?,
            None => {
                let spelt_out = reference.as_ref().map(Reference::to_string);
                self.shared_image(aliases::candidates(name).chain(spelt_out.as_deref())).await?
            }
        };
        // No pull stands in for one of Vercel's names.
        match reference.filter(|_| found.is_none() && !name.starts_with(MANAGED)) {
            Some(reference) => Ok(self.pulled_image(project, &reference).await?.map(|(_, image)| image)),
            None => Ok(found),
        }
    }

    /// The image with this digest, unless it is only other projects'.
    pub async fn usable_image(&self, project: &ProjectId, digest: &str) -> Result<Option<ImageRecord>> {
        Ok(match self.store.image_with_digest(digest).await? {
            Some(image) if !image.private || self.store.has_pulled(project, &image.id).await? => Some(image),
            _ => None,
        })
    }

    pub async fn pulled_image(
        &self,
        project: &ProjectId,
        reference: &Reference,
    ) -> Result<Option<(PulledImage, ImageRecord)>> {
        let id = PulledImage::id_of(project, reference);
        let Some(pulled) = self.store.get::<PulledImage>(&id).await? else { return Ok(None) };
        Ok(self.store.get(&pulled.image).await?.map(|image| (pulled, image)))
    }

    /// The operator's image that answers to `name`.
    pub async fn shared_image_named(&self, name: &str) -> Result<Option<ImageRecord>> {
        self.shared_image(aliases::candidates(name)).await
    }

    async fn shared_image(&self, names: impl Iterator<Item = &str>) -> Result<Option<ImageRecord>> {
        for name in names {
            if let Some(named) = self.store.get::<ImageName>(name).await? {
                return Ok(self.store.get(&named.image).await?);
            }
        }
        Ok(None)
    }

    /// Keeps an image from being collected.
    pub async fn use_image(&self, id: &ImageId) -> Result<ReadLock> {
        let using = self.using.shared(id.clone()).await;
        match self.store.get::<ImageRecord>(id).await? {
            Some(_) => Ok(using),
            None => refuse(Code::NotFound, "The `image` has just been removed."),
        }
    }

    /// Held while an image is unpacked, given a name, or removed.
    pub async fn lock_digest(&self, digest: &str) -> ExclusiveLock {
        self.naming.exclusive(digest.to_owned()).await
    }

    /// Takes both of an image's locks, unless it is busy.
    pub async fn try_lock_image(&self, image: &ImageRecord) -> Option<Guard> {
        let naming = self.naming.try_exclusive(image.digest.clone()).await;
        naming.zip(self.using.try_exclusive(image.id.clone())).map(Guard::new)
    }
}

pub fn without_default_tag(name: &str) -> &str {
    name.strip_suffix(":latest").unwrap_or(name)
}

/// The name and the digest.
pub fn split(text: &str) -> (&str, Option<&str>) {
    let text = text.strip_prefix(VERCELS_REGISTRY).unwrap_or(text);
    let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
    (without_default_tag(name), digest)
}

/// Says how to get the image. Another version is never given in its place.
pub fn missing_image(text: &str) -> ApiError {
    let (name, digest) = split(text);
    Code::NotFound.because(match aliases::recipe_to_build(name) {
        _ if digest.is_some() => format!("No `image` has the digest of '{text}'."),
        Some(DEFAULT_RECIPE) => "There is no default `image` yet. Run `forkyard image build default`.".to_owned(),
        Some(recipe) => format!("There is no `image` for '{name}' yet. Run `forkyard image build {recipe}`."),
        None if name.starts_with(MANAGED) => format!(
            "There is no `image` '{name}', and no recipe for it. Choose one with `forkyard image alias {name} IMAGE`."
        ),
        None => format!(
            "There is no `image` '{name}'. Add it with `forkyard image pull {text}` or `forkyard image import {name} FILE`."
        ),
    })
}

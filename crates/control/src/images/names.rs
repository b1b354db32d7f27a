//! From the `runtime` or `image` of a request to an image that its project may use.

use std::sync::Arc;

use forkyard_store::{ImageName, ImageRecord, Machine, PulledImage};
use forkyard_wire::{ApiError, Code, ProjectId, Reference};

use super::aliases::{self, DEFAULT_IMAGE, MANAGED, RUNTIMES};
use crate::Control;
use crate::error::Result;
use crate::machine::machine;

/// Vercel's registry, whose name may stand before an image's.
const VERCELS_REGISTRY: &str = "vcr.vercel.com/";

impl Control {
    pub(crate) async fn machine_of_runtime(&self, runtime: &str) -> Result<Machine> {
        if aliases::runtime_directory(runtime).is_none() {
            let known = RUNTIMES.map(|(known, _)| known).join(", ");
            let problem = format_args!("there are {known}, not '{runtime}'; other images go in `image`");
            return Err(ApiError::invalid("runtime", problem).into());
        }
        let image = self.shared_image_named(runtime).await?.ok_or_else(|| missing(runtime))?;
        Ok(machine(&image, None, Some(runtime)))
    }

    /// Pulls only a name that begins with its registry. A mistyped one must not fetch a stranger's image.
    pub(crate) async fn machine_of_image(
        self: &Arc<Self>,
        project: &ProjectId,
        text: &str,
    ) -> Result<Machine> {
        let (name, _) = split(text);
        let image = match self.find_image(project, text).await? {
            Some(image) => image,
            None if Reference::names_a_registry(name) => {
                self.pull_for_create(project, Reference::parse("image", text)?).await?
            }
            None => return Err(missing(text).into()),
        };
        Ok(machine(&image, Some(name), aliases::runtime_of(name)))
    }

    /// Looks among the operator's names, and then among the project's pulls.
    pub(super) async fn find_image(&self, project: &ProjectId, text: &str) -> Result<Option<ImageRecord>> {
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
    pub(super) async fn usable_image(
        &self,
        project: &ProjectId,
        digest: &str,
    ) -> Result<Option<ImageRecord>> {
        Ok(match self.store.image_with_digest(digest).await? {
            Some(image) if !image.private || self.store.has_pulled(project, &image.id).await? => Some(image),
            _ => None,
        })
    }

    pub(super) async fn pulled_image(
        &self,
        project: &ProjectId,
        reference: &Reference,
    ) -> Result<Option<(PulledImage, ImageRecord)>> {
        let id = PulledImage::id_of(project, reference);
        let Some(pulled) = self.store.get::<PulledImage>(&id).await? else { return Ok(None) };
        Ok(self.store.get(&pulled.image).await?.map(|image| (pulled, image)))
    }

    /// The operator's image that answers to `name`.
    pub(crate) async fn shared_image_named(&self, name: &str) -> Result<Option<ImageRecord>> {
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
}

pub fn without_default_tag(name: &str) -> &str {
    name.strip_suffix(":latest").unwrap_or(name)
}

/// The name and the digest.
fn split(text: &str) -> (&str, Option<&str>) {
    let text = text.strip_prefix(VERCELS_REGISTRY).unwrap_or(text);
    let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
    (without_default_tag(name), digest)
}

/// Says how to get the image. Another version is never given in its place.
pub fn missing(text: &str) -> ApiError {
    let (name, digest) = split(text);
    Code::NotFound.because(match aliases::recipe_to_build(name) {
        _ if digest.is_some() => format!("No `image` has the digest of '{text}'."),
        Some(DEFAULT_IMAGE) => "There is no default `image` yet. Run `forkyard image build default`.".to_owned(),
        Some(recipe) => format!("There is no `image` for '{name}' yet. Run `forkyard image build {recipe}`."),
        None if name.starts_with(MANAGED) => format!(
            "There is no `image` '{name}', and no recipe for it. Choose one with `forkyard image alias {name} IMAGE`."
        ),
        None => format!(
            "There is no `image` '{name}'. Add it with `forkyard image pull {text}` or `forkyard image import {name} FILE`."
        ),
    })
}

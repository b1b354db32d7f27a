//! The parts of OCI's JSON documents that matter here, and the choice of this machine's image.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use forkyard_model::is_digest;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{ARCHITECTURE, Error, MAX_LAYERS, MAX_SETTINGS, MAX_SETTINGS_BYTES, RunConfig};

pub fn parse<T: DeserializeOwned>(name: &str, json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json)
        .map_err(|cause| Error::Json { name: name.to_owned(), cause: cause.to_string() })
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    digest: String,
    pub size: u64,
    platform: Option<Platform>,
}

pub enum Media {
    Index,
    Manifest,
    Layer,
}

impl Descriptor {
    /// Checked, since it becomes part of a path or a URL.
    pub fn digest(&self) -> Result<&str, Error> {
        if is_digest(&self.digest) { Ok(&self.digest) } else { Err(Error::Digest(self.digest.clone())) }
    }

    /// An OCI archive of a pulled image keeps Docker's names for the same formats.
    pub fn media(&self) -> Option<Media> {
        Some(match self.media_type.strip_prefix("application/vnd.")? {
            "oci.image.index.v1+json" | "docker.distribution.manifest.list.v2+json" => Media::Index,
            "oci.image.manifest.v1+json" | "docker.distribution.manifest.v2+json" => Media::Manifest,
            "oci.image.layer.v1.tar"
            | "oci.image.layer.v1.tar+gzip"
            | "oci.image.layer.v1.tar+zstd"
            | "docker.image.rootfs.diff.tar"
            | "docker.image.rootfs.diff.tar.gzip"
            | "docker.image.rootfs.diff.tar.zstd" => Media::Layer,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn is_this_machine(&self) -> bool {
        self.os == "linux" && self.architecture == ARCHITECTURE
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.os, self.architecture)
    }
}

#[derive(Deserialize)]
pub struct Index {
    manifests: Vec<Descriptor>,
}

impl Index {
    /// In a registry, entries that suit equally well are forms of one image, and the first is preferred.
    pub fn first(self) -> Result<Descriptor, Error> {
        Ok(self.best()?.swap_remove(0))
    }

    /// In an archive they can be different images.
    pub fn only(self) -> Result<Descriptor, Error> {
        let mut best = self.best()?;
        // An image with two tags is listed twice.
        best.sort_by(|left, right| left.digest.cmp(&right.digest));
        best.dedup_by(|left, right| left.digest == right.digest);
        if best.len() > 1 { Err(Error::Ambiguous(best.len())) } else { Ok(best.swap_remove(0)) }
    }

    /// At least one entry for this machine. Of several variants, the lowest runs on the most processors.
    fn best(self) -> Result<Vec<Descriptor>, Error> {
        let (mut usable, foreign): (Vec<_>, Vec<_>) = self
            .manifests
            .into_iter()
            .partition(|entry| entry.platform.as_ref().is_none_or(Platform::is_this_machine));
        let variant =
            |entry: &Descriptor| entry.platform.as_ref().and_then(|platform| platform.variant.clone());
        let Some(lowest) = usable.iter().map(variant).min() else {
            let platforms = foreign.iter().flat_map(|entry| &entry.platform).map(Platform::to_string);
            return Err(Error::Platform(platforms.collect::<Vec<_>>().join(", ")));
        };
        usable.retain(|entry| variant(entry) == lowest);
        Ok(usable)
    }
}

#[derive(Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    pub fn check(&self) -> Result<(), Error> {
        if self.layers.len() > MAX_LAYERS {
            return Err(Error::TooManyLayers(self.layers.len()));
        }
        let strange = self.layers.iter().find(|layer| !matches!(layer.media(), Some(Media::Layer)));
        strange.map_or(Ok(()), |layer| Err(Error::LayerType(layer.media_type.clone())))
    }
}

#[derive(Deserialize)]
pub struct ImageConfig {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Execution>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Execution {
    user: Option<String>,
    working_dir: Option<String>,
    env: Option<Vec<String>>,
}

impl ImageConfig {
    pub fn for_this_machine(self) -> Result<RunConfig, Error> {
        if !self.platform.is_this_machine() {
            return Err(Error::Platform(self.platform.to_string()));
        }
        let Execution { user, working_dir, env } = self.config.unwrap_or_default();
        // They stay in the image's record, and so in the server's memory.
        let texts = || env.iter().flatten().chain(&user).chain(&working_dir);
        if texts().count() > MAX_SETTINGS || texts().map(String::len).sum::<usize>() > MAX_SETTINGS_BYTES {
            return Err(Error::Settings);
        }
        let env = env.into_iter().flatten().zip(1..).map(|(entry, number)| variable(&entry, number));
        Ok(RunConfig {
            user: setting("User", user)?,
            working_dir: setting("WorkingDir", working_dir)?,
            env: env.collect::<Result<_, _>>()?,
        })
    }
}

/// Builders write an empty string for a setting that was not made.
fn setting(name: &'static str, value: Option<String>) -> Result<Option<String>, Error> {
    match value {
        Some(text) if text.contains('\0') => Err(Error::Nul(name)),
        value => Ok(value.filter(|text| !text.is_empty())),
    }
}

/// A bad entry is named by its number, since its text may be a secret.
fn variable(entry: &str, number: usize) -> Result<(String, String), Error> {
    match entry.split_once('=') {
        _ if entry.contains('\0') => Err(Error::Nul("Env")),
        None | Some(("", _)) => Err(Error::Environment(number)),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
    }
}

//! Reads and writes image archives, and pulls from registries.
//!
//! An image comes from a user, so every size and count is bounded, and every blob is checked against
//! its digest before it is believed. Layers are located and verified here but never opened: unpacking
//! them is a job for a tool sandbox.

mod blobs;
mod docker;
mod documents;
mod error;
mod export;
mod reason;
mod registry;

use std::collections::BTreeMap;
use std::fs::File;

use blobs::Blobs;
use documents::{Descriptor, ImageConfig, Index, Manifest, Media};
pub use error::Error;
pub use export::{Blob, Envelope, Tally};
pub use reason::Reason;
pub use registry::{Remote, Transport};

/// The most entries in an archive's tar.
pub const MAX_ENTRIES: usize = 10_000;
/// The largest index, manifest or configuration.
pub const MAX_DOCUMENT_BYTES: u64 = 4 * 1024 * 1024;
/// The most layers in an image.
pub const MAX_LAYERS: usize = 256;
/// The most indexes on the way to a manifest, `index.json` included.
pub const MAX_INDEX_DEPTH: usize = 8;
/// The most entries and bytes in an image's `Env`, `User` and `WorkingDir`.
const MAX_SETTINGS: usize = 1000;
const MAX_SETTINGS_BYTES: usize = 128 * 1024;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: &str = "amd64";
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: &str = "arm64";

const INDEX: &str = "index.json";

/// The image for this machine in an archive.
#[derive(Clone, Debug)]
pub struct Archive {
    digest: String,
    config: RunConfig,
    layers: Vec<Extent>,
}

/// What an image says about running in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunConfig {
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub env: BTreeMap<String, String>,
}

/// Where a blob lies in the archive's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
}

impl Archive {
    /// Finds this machine's image and verifies it. That reads every layer once, so it blocks for a while.
    pub fn open(file: File) -> Result<Self, Error> {
        let mut blobs = Blobs::scan(file)?;
        match [INDEX, docker::MANIFEST].map(|path| blobs.find(path).is_ok()) {
            [true, _] => open_layout(&mut blobs),
            [false, true] => docker::open(&mut blobs),
            [false, false] => Err(Error::NoIndex),
        }
    }

    /// The manifest's digest, as `sha256:…`.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn config(&self) -> &RunConfig {
        &self.config
    }

    /// The layers, lowest first.
    pub fn layers(&self) -> &[Extent] {
        &self.layers
    }

    /// Of the layers together, as they are stored.
    pub fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add)
    }
}

fn open_layout(blobs: &mut Blobs) -> Result<Archive, Error> {
    let descriptor = find_manifest(blobs)?;
    let manifest: Manifest = blobs.document(&descriptor)?;
    manifest.check()?;
    let config = blobs.document::<ImageConfig>(&manifest.config)?.for_this_machine()?;
    let layers = manifest.layers.iter().map(|layer| blobs.verify(layer)).collect::<Result<_, _>>()?;
    Ok(Archive { digest: descriptor.digest()?.to_owned(), config, layers })
}

fn find_manifest(blobs: &mut Blobs) -> Result<Descriptor, Error> {
    let mut index: Index = blobs.parse(INDEX)?;
    for _ in 0..MAX_INDEX_DEPTH {
        let chosen = index.only()?;
        match chosen.media() {
            Some(Media::Manifest) => return Ok(chosen),
            Some(Media::Index) => index = blobs.document(&chosen)?,
            _ => return Err(Error::NotAnImage(chosen.media_type)),
        }
    }
    Err(Error::TooDeep)
}

//! Reads and writes OCI archives.
//!
//! An archive comes from a user, so every size and count is bounded, and every blob is checked against
//! its digest before it is believed. Layers are located and verified here but never opened: unpacking
//! them is a job for a tool sandbox.

mod blobs;
mod documents;
mod error;
mod export;

use std::collections::BTreeMap;
use std::fs::File;

use blobs::Blobs;
use documents::{Descriptor, ImageConfig, Index, Manifest, Media};
pub use error::Error;
pub use export::{Blob, Envelope, Tally};

/// The most entries in an archive's tar.
pub const MAX_ENTRIES: usize = 10_000;
/// The largest index, manifest or configuration.
pub const MAX_DOCUMENT_BYTES: u64 = 4 * 1024 * 1024;
/// The most layers in an image.
pub const MAX_LAYERS: usize = 256;
/// The most indexes on the way to a manifest, `index.json` included.
pub const MAX_INDEX_DEPTH: usize = 8;

/// The image for this machine in an archive, verified.
#[derive(Clone, Debug)]
pub struct Archive {
    digest: String,
    config: Config,
    layers: Vec<Layer>,
}

/// What an image says about running in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub env: BTreeMap<String, String>,
}

/// Where a layer's tar lies in the archive's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    pub offset: u64,
    pub size: u64,
    pub gzip: bool,
}

impl Archive {
    /// Finds this machine's image and verifies it. That reads every layer once, so it blocks for a while.
    pub fn open(file: File) -> Result<Self, Error> {
        let mut blobs = Blobs::scan(file)?;
        let descriptor = find_manifest(&mut blobs)?;
        let manifest: Manifest = blobs.document(&descriptor)?;
        if manifest.layers.len() > MAX_LAYERS {
            return Err(Error::TooManyLayers(manifest.layers.len()));
        }
        let config = blobs.document::<ImageConfig>(&manifest.config)?.for_this_machine()?;
        let layers =
            manifest.layers.iter().map(|layer| locate(&mut blobs, layer)).collect::<Result<_, _>>()?;
        Ok(Self { digest: descriptor.digest, config, layers })
    }

    /// The manifest's digest, as `sha256:…`.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The layers, lowest first.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }
}

fn find_manifest(blobs: &mut Blobs) -> Result<Descriptor, Error> {
    let mut index: Index = blobs.index()?;
    for _ in 0..MAX_INDEX_DEPTH {
        let chosen = index.choose()?;
        match chosen.media() {
            Some(Media::Manifest) => return Ok(chosen),
            Some(Media::Index) => index = blobs.document(&chosen)?,
            _ => return Err(Error::NotAnImage(chosen.media_type)),
        }
    }
    Err(Error::TooDeep)
}

fn locate(blobs: &mut Blobs, layer: &Descriptor) -> Result<Layer, Error> {
    let Some(Media::Layer { gzip }) = layer.media() else {
        return Err(Error::LayerType(layer.media_type.clone()));
    };
    let extent = blobs.verify(layer)?;
    Ok(Layer { offset: extent.offset, size: extent.size, gzip })
}

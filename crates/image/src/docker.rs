//! Reads what `docker save` wrote before it wrote OCI archives, and what `podman save` writes by default.

use serde::Deserialize;

use crate::blobs::Blobs;
use crate::documents::{ImageConfig, digest_of};
use crate::{Archive, Error, MAX_LAYERS};

pub const MANIFEST: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ManifestEntry {
    config: String,
    layers: Vec<String>,
}

#[derive(Deserialize)]
struct Contents {
    rootfs: RootFilesystem,
}

#[derive(Deserialize)]
struct RootFilesystem {
    /// The digest of each layer's uncompressed tar.
    diff_ids: Vec<String>,
}

/// The format has no manifest with a digest, so the image's is taken over those of its parts.
pub fn open(blobs: &mut Blobs) -> Result<Archive, Error> {
    let entries: Vec<ManifestEntry> = blobs.parse(MANIFEST)?;
    let [entry] =
        <[ManifestEntry; 1]>::try_from(entries).map_err(|entries| Error::Ambiguous(entries.len()))?;
    if entry.layers.len() > MAX_LAYERS {
        return Err(Error::TooManyLayers(entry.layers.len()));
    }
    let config = blobs.parse::<ImageConfig>(&entry.config)?.for_this_machine()?;
    let declared = blobs.parse::<Contents>(&entry.config)?.rootfs.diff_ids;
    if declared.len() != entry.layers.len() {
        return Err(Error::LayerCount { declared: declared.len(), actual: entry.layers.len() });
    }

    let mut parts = blobs.digest(&entry.config)?;
    let mut layers = Vec::new();
    for (path, declared) in entry.layers.iter().zip(declared) {
        let (layer, digest) = (blobs.find(path)?, blobs.digest(path)?);
        // A compressed layer has no digest here, and is checked by its own checksum as it is unpacked.
        if digest != declared && blobs.compressor(layer.offset)?.is_none() {
            return Err(Error::Damaged(path.clone()));
        }
        parts += &digest;
        layers.push(layer);
    }
    Ok(Archive { digest: digest_of(parts.as_bytes()), config, layers })
}

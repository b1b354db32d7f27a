//! Why an archive was refused, in words for whoever uploaded it.

use std::io;

use crate::documents::ARCHITECTURE;
use crate::{MAX_DOCUMENT_BYTES, MAX_ENTRIES, MAX_INDEX_DEPTH, MAX_LAYERS};

/// Each message is complete by itself. All but [`Error::Read`] are faults of the archive.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the archive: {0}")]
    Read(io::Error),
    #[error("the archive is compressed with {0}; decompress it first")]
    Compressed(&'static str),
    #[error("the archive is not a readable tar file: {0}")]
    Tar(io::Error),
    #[error("the archive has more than {MAX_ENTRIES} entries, so it is not an OCI archive of one image")]
    TooManyEntries,
    #[error(
        "this is a Docker archive; save the image as an OCI archive (`podman save --format oci-archive`)"
    )]
    Docker,
    #[error("the archive has no index.json, so it is not an OCI archive")]
    NoIndex,
    #[error("{0} is larger than the limit of {MAX_DOCUMENT_BYTES} bytes")]
    DocumentTooLarge(String),
    #[error("{name} is malformed: {cause}")]
    Json { name: String, cause: serde_json::Error },
    #[error("the digest {0:.100} is not a SHA-256 digest")]
    Digest(String),
    #[error("the archive lacks the blob {0}")]
    MissingBlob(String),
    #[error("the blob {digest} has {actual} bytes, not the {declared} declared")]
    Size { digest: String, declared: u64, actual: u64 },
    #[error("the blob {0} does not match its digest; the archive is damaged or cut short")]
    Damaged(String),
    #[error("the archive has no image for linux/{ARCHITECTURE}; it has [{0:.300}]")]
    Platform(String),
    #[error("the archive has {0} images for this machine; save just one")]
    Ambiguous(usize),
    #[error("the archive holds a {0:.100}, which is not an image")]
    NotAnImage(String),
    #[error("the archive's indexes are nested more than {MAX_INDEX_DEPTH} deep")]
    TooDeep,
    #[error("the image has {0} layers; the limit is {MAX_LAYERS}")]
    TooManyLayers(usize),
    #[error("layers of type {0:.100} are not supported; save the image with gzip or no compression")]
    LayerType(String),
    #[error("entry {0} of the image's Env is not of the form NAME=value")]
    Environment(usize),
    #[error("the image's {0} holds a NUL byte")]
    Nul(&'static str),
}

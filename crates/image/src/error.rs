//! Why an image was refused, in words for whoever uploaded or pulled it.

use std::io;
use std::time::Duration;

use reqwest::StatusCode;

use crate::{
    ARCHITECTURE, MAX_DOCUMENT_BYTES, MAX_ENTRIES, MAX_INDEX_DEPTH, MAX_LAYERS, MAX_SETTINGS,
    MAX_SETTINGS_BYTES, Reason,
};

/// Each message is complete by itself. All but [`Error::Read`] are faults of the archive or the registry.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the archive: {0}")]
    Read(io::Error),
    #[error("the archive is compressed with {0}; decompress it first")]
    Compressed(&'static str),
    #[error("the archive is not a readable tar file: {0}")]
    Tar(io::Error),
    #[error("the archive has more than {MAX_ENTRIES} entries, so it is not an archive of one image")]
    TooManyEntries,
    #[error(
        "the archive has no index.json or manifest.json, so it is not an OCI archive or a Docker archive"
    )]
    NoIndex,
    #[error("{0:.100} is larger than the limit of {MAX_DOCUMENT_BYTES} bytes")]
    DocumentTooLarge(String),
    #[error("{name:.100} is malformed: {cause:.300}")]
    Json { name: String, cause: String },
    #[error("the digest {0:.100} is not a SHA-256 digest")]
    Digest(String),
    #[error("the archive lacks the blob {0:.100}")]
    MissingBlob(String),
    #[error("the blob {digest} has {actual} bytes, not the {declared} declared")]
    Size { digest: String, declared: u64, actual: u64 },
    #[error("the blob {0:.100} does not match its digest; it is damaged or cut short")]
    Damaged(String),
    #[error("there is no image for linux/{ARCHITECTURE}, only for [{0:.300}]")]
    Platform(String),
    #[error("the archive has {0} images for this machine; save just one")]
    Ambiguous(usize),
    #[error("it holds a {0:.100}, which is not an image")]
    NotAnImage(String),
    #[error("its indexes are nested more than {MAX_INDEX_DEPTH} deep")]
    TooDeep,
    #[error("the image has {0} layers; the limit is {MAX_LAYERS}")]
    TooManyLayers(usize),
    #[error("layers of type {0:.100} are not supported; they must be tar files, plain or in gzip or zstd")]
    LayerType(String),
    #[error("entry {0} of the image's Env is not of the form NAME=value")]
    Environment(usize),
    #[error(
        "the image's Env, User and WorkingDir are over {MAX_SETTINGS} entries or {MAX_SETTINGS_BYTES} bytes"
    )]
    Settings,
    #[error("the image's {0} holds a NUL byte")]
    Nul(&'static str),
    #[error("the archive has {actual} layers, not the {declared} declared")]
    LayerCount { declared: usize, actual: usize },

    /// The request may not be made.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Transport(String),
    #[error("the registry took too long")]
    Timeout,
    #[error("the download broke off")]
    BrokeOff,
    #[error("the registry answered {status}{reason}")]
    Status { status: StatusCode, reason: Reason, retry_after: Option<Duration> },
    #[error("the registry has no such image{0}")]
    Unknown(Reason),
    #[error("it needs a login, or does not exist{1}; see `forkyard image login {0}`")]
    LoginNeeded(String, Reason),
    #[error("the registry refused the login of {0:?}, or has no such image{1}")]
    LoginRefused(String, Reason),
    #[error("the registry asks for a login over a connection without TLS")]
    Realm,
    #[error("the registry's token service gave no token")]
    Token,
}

impl Error {
    /// Whether the same request may succeed a little later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Status { status, .. } => matches!(status.as_u16(), 408 | 429 | 500 | 502..=504),
            other => matches!(other, Self::Transport(_) | Self::Timeout | Self::BrokeOff),
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { None }
    }
}

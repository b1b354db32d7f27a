//! Pulls an image from a registry that speaks OCI's distribution protocol.
//!
//! The registry is the caller's choice, so it is trusted no more than an uploaded archive is.

mod challenge;
mod download;
mod retry;
mod session;

use std::time::Duration;

use bytes::Bytes;
use forkyard_model::{Login, Reference};
use futures_util::{Stream, StreamExt, stream};
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

use self::download::download;
use self::session::RegistrySession;
use crate::documents::{Descriptor, ImageConfig, Index, Manifest, digest_of, parse};
use crate::{Archive, Error, Extent, MAX_INDEX_DEPTH};

/// Makes the requests, and decides which addresses may be reached.
pub trait Transport: Send + Sync {
    /// Follows redirects, but gives `Authorization` to no other origin.
    fn get(&self, url: Url, headers: HeaderMap) -> impl Future<Output = Result<Response, Error>> + Send;

    /// Follows no redirect.
    fn post(
        &self,
        url: Url,
        headers: HeaderMap,
        body: String,
    ) -> impl Future<Output = Result<Response, Error>> + Send;

    /// How long the response asks its caller to wait.
    fn retry_after(response: &Response) -> Option<Duration>;
}

/// This machine's image in a registry, with its layers still there.
#[derive(Debug)]
pub struct Remote<T> {
    session: RegistrySession<T>,
    archive: Archive,
    layers: Vec<Descriptor>,
}

/// Tells an index from a manifest by what the digest covers, which a `Content-Type` is not.
#[derive(Deserialize)]
struct DocumentShape {
    manifests: Option<IgnoredAny>,
    layers: Option<IgnoredAny>,
}

impl<T: Transport> Remote<T> {
    pub async fn find(transport: T, reference: Reference, login: Option<Login>) -> Result<Self, Error> {
        let session = RegistrySession::new(transport, reference, login);
        let (digest, manifest) = find_manifest(&session).await?;
        manifest.check()?;
        let config = session.document("blobs", manifest.config.digest()?).await?;
        check_digest(&config, manifest.config.digest()?)?;
        let config = parse::<ImageConfig>("the image's configuration", &config)?.for_this_machine()?;
        let extents = manifest.layers.iter().scan(0, |end: &mut u64, layer| {
            let offset = std::mem::replace(end, end.saturating_add(layer.size));
            Some(Extent { offset, size: layer.size })
        });
        let archive = Archive { digest, config, layers: extents.collect() };
        Ok(Self { session, archive, layers: manifest.layers })
    }

    /// The image as it lies in a file that holds all of [`Self::download`].
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// The layers, end to end. Only a stream that ends without an error has been verified.
    pub fn download(&self) -> impl Stream<Item = Result<Bytes, Error>> + Send {
        stream::iter(self.layers.clone()).flat_map(|layer| download(&self.session, layer)).boxed()
    }
}

async fn find_manifest(session: &RegistrySession<impl Transport>) -> Result<(String, Manifest), Error> {
    const NAME: &str = "the registry's manifest";
    let mut pinned = session.reference.digest().map(str::to_owned);
    for _ in 0..=MAX_INDEX_DEPTH {
        let version = pinned.as_deref().unwrap_or(session.reference.version());
        let json = session.document("manifests", version).await?;
        pinned.iter().try_for_each(|digest| check_digest(&json, digest))?;
        match parse(NAME, &json)? {
            DocumentShape { manifests: None, layers: Some(_) } => {
                return Ok((digest_of(&json), parse(NAME, &json)?));
            }
            DocumentShape { manifests: Some(_), layers: None } => {
                pinned = Some(parse::<Index>(NAME, &json)?.first()?.digest()?.to_owned());
            }
            _ => return Err(Error::NotAnImage("manifest of an old or unknown form".to_owned())),
        }
    }
    Err(Error::TooDeep)
}

fn check_digest(bytes: &[u8], digest: &str) -> Result<(), Error> {
    if digest_of(bytes) == digest { Ok(()) } else { Err(Error::Damaged(digest.to_owned())) }
}

//! Pulls an image from a registry that speaks OCI's distribution protocol.
//!
//! The registry is the caller's choice, so it is trusted no more than an uploaded archive is.

mod challenge;
mod session;

use bytes::Bytes;
use forkyard_wire::{Login, Reference};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

use self::session::{Session, next_chunk, read_document};
use crate::documents::{Descriptor, ImageConfig, Index, Manifest, digest_of, parse};
use crate::{Archive, Error, Extent, MAX_INDEX_DEPTH, Tally};

/// Makes the requests, and decides which addresses may be reached.
pub trait Transport: Send + Sync {
    /// Follows redirects, but gives `Authorization` to no other origin. Fails with words for the caller.
    fn get(&self, url: Url, headers: HeaderMap) -> impl Future<Output = Result<Response, String>> + Send;
}

/// This machine's image in a registry, with its layers still there.
#[derive(Debug)]
pub struct Remote<T> {
    session: Session<T>,
    archive: Archive,
    layers: Vec<Descriptor>,
}

/// Tells an index from a manifest by what the digest covers, which a `Content-Type` is not.
#[derive(Deserialize)]
struct Shape {
    manifests: Option<IgnoredAny>,
    layers: Option<IgnoredAny>,
}

impl<T: Transport> Remote<T> {
    pub async fn find(transport: T, reference: Reference, login: Option<Login>) -> Result<Self, Error> {
        let session = Session::new(transport, reference, login);
        let (digest, manifest) = find_manifest(&session).await?;
        manifest.check()?;
        let config = read_document(session.get("blobs", manifest.config.digest()?).await?).await?;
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
        stream::iter(self.layers.clone())
            .then(|layer| async { Ok(verified(self.session.get("blobs", layer.digest()?).await?, layer)) })
            .try_flatten()
            .boxed()
    }
}

async fn find_manifest(session: &Session<impl Transport>) -> Result<(String, Manifest), Error> {
    const NAME: &str = "the registry's manifest";
    let mut pinned = session.reference.digest().map(str::to_owned);
    for _ in 0..=MAX_INDEX_DEPTH {
        let version = pinned.as_deref().unwrap_or(session.reference.version());
        let json = read_document(session.get("manifests", version).await?).await?;
        pinned.iter().try_for_each(|digest| check_digest(&json, digest))?;
        match parse(NAME, &json)? {
            Shape { manifests: None, layers: Some(_) } => return Ok((digest_of(&json), parse(NAME, &json)?)),
            Shape { manifests: Some(_), layers: None } => {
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

/// Fails as soon as the body passes the declared size, and at its end unless it has the declared digest.
fn verified(response: Response, layer: Descriptor) -> impl Stream<Item = Result<Bytes, Error>> {
    stream::try_unfold((response, Tally::default(), layer), |(mut response, mut tally, layer)| async move {
        if let Some(chunk) = next_chunk(&mut response).await? {
            tally.add(&chunk);
            if tally.size() <= layer.size {
                return Ok(Some((chunk, (response, tally, layer))));
            }
        }
        let digest = layer.digest()?;
        let is_whole = tally.size() == layer.size && tally.finish().digest() == digest;
        if is_whole { Ok(None) } else { Err(Error::Damaged(digest.to_owned())) }
    })
}

//! Downloading one layer. A download that breaks off goes on from where it was.

use bytes::{Buf, Bytes};
use futures_util::{Stream, stream};
use reqwest::header::CONTENT_RANGE;
use reqwest::{Response, StatusCode};

use super::Transport;
use super::retry::RetrySchedule;
use super::session::{RegistrySession, next_chunk};
use crate::documents::Descriptor;
use crate::{Error, Tally};

struct BlobDownload<'a, T> {
    session: &'a RegistrySession<T>,
    layer: Descriptor,
    /// Of what has been passed on.
    tally: Tally,
    /// The open response, with how many of its next bytes have been passed on before.
    body: Option<(Response, u64)>,
    backoff: RetrySchedule,
}

/// Fails as soon as the body passes the declared size, and at its end unless it has the declared digest.
pub fn download<T: Transport>(
    session: &RegistrySession<T>,
    layer: Descriptor,
) -> impl Stream<Item = Result<Bytes, Error>> + Send {
    let download =
        BlobDownload { session, layer, tally: Tally::default(), body: None, backoff: RetrySchedule::long() };
    stream::try_unfold(download, |mut download| async move {
        if let Some(chunk) = download.next().await? {
            download.tally.add(&chunk);
            if download.tally.size() <= download.layer.size {
                return Ok(Some((chunk, download)));
            }
        }
        let BlobDownload { layer, tally, .. } = download;
        let digest = layer.digest()?;
        let is_whole = tally.size() == layer.size && tally.finish().digest() == digest;
        if is_whole { Ok(None) } else { Err(Error::Damaged(digest.to_owned())) }
    })
}

impl<T: Transport> BlobDownload<'_, T> {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            match self.read().await {
                Ok(Some(chunk)) => {
                    self.backoff.reset();
                    return Ok(Some(chunk));
                }
                // The digest tells whether it is whole, however the connection ended.
                _ if self.tally.size() == self.layer.size => return Ok(None),
                Ok(None) => self.backoff.wait_after(Error::BrokeOff).await?,
                Err(error) => self.backoff.wait_after(error).await?,
            }
        }
    }

    /// The next new bytes. Without any, the response is closed.
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        let (mut response, mut repeated) = match self.body.take() {
            Some(body) => body,
            None => self.open().await?,
        };
        while let Some(mut chunk) = next_chunk(&mut response).await? {
            let old = usize::try_from(repeated).unwrap_or(usize::MAX).min(chunk.len());
            chunk.advance(old);
            repeated -= old as u64;
            if !chunk.is_empty() {
                self.body = Some((response, repeated));
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// A registry may ignore the range, and send the whole layer again.
    async fn open(&self) -> Result<(Response, u64), Error> {
        let (digest, offset) = (self.layer.digest()?, self.tally.size());
        let response = self.session.get("blobs", digest, offset).await?;
        let start = match response.status() {
            StatusCode::PARTIAL_CONTENT => start_of_range(&response),
            _ => Some(0),
        };
        let repeated = start.and_then(|start| offset.checked_sub(start));
        Ok((response, repeated.ok_or_else(|| Error::Damaged(digest.to_owned()))?))
    }
}

fn start_of_range(response: &Response) -> Option<u64> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}

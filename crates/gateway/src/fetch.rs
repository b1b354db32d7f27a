//! The server's own downloads on a caller's behalf.
//!
//! The caller chooses the URL, so each address is vetted as a guest's would be. A name is vetted by the
//! resolver whose answers the client dials, which leaves no second lookup to differ from the first. A
//! literal address never meets a resolver, and is vetted before the request and before each redirect.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, StatusCode, redirect};
use url::{Host, Url};

use crate::{Shared, destination};

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest silence, before the response or within it.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Why a download failed, in words for the API's caller. Of a URL it shows at most the scheme or host.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    #[error("only http and https URLs can be downloaded, not {0}")]
    Scheme(String),
    #[error("{0} is a private or local address, which the operator has not opened with --egress-allow")]
    Denied(String),
    #[error("cannot find the address of {0}")]
    Lookup(String),
    #[error("the download was redirected more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the download timed out")]
    Timeout,
    #[error("the download failed: {0}")]
    Transport(String),
}

impl From<reqwest::Error> for FetchError {
    /// Finds our own refusal inside the client's error, or else the deepest cause.
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Timeout;
        }
        let error = error.without_url();
        let mut cause: &(dyn Error + 'static) = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        cause.downcast_ref().cloned().unwrap_or_else(|| Self::Transport(cause.to_string()))
    }
}

pub async fn get(shared: Arc<Shared>, url: Url) -> Result<impl Stream<Item = io::Result<Bytes>>, FetchError> {
    let vetter = Vetter(shared);
    vetter.vet_url(&url)?;
    // Building a client reads the host's certificates from disk.
    let client = tokio::task::spawn_blocking(|| client(vetter)).await;
    let response = client.map_err(|error| FetchError::Transport(error.to_string()))??.get(url).send().await?;
    if !response.status().is_success() {
        return Err(FetchError::Status(response.status()));
    }
    Ok(response.bytes_stream().map_err(|error| io::Error::other(FetchError::from(error))))
}

fn client(vetter: Vetter) -> reqwest::Result<Client> {
    let resolver = vetter.clone();
    let redirects = redirect::Policy::custom(move |attempt| match vetter.vet_url(attempt.url()) {
        Ok(()) if attempt.previous().len() > MAX_REDIRECTS => attempt.error(FetchError::Redirects),
        Ok(()) => attempt.follow(),
        Err(error) => attempt.error(error),
    });
    Client::builder()
        .dns_resolver(resolver)
        .redirect(redirects)
        // A proxy would dial addresses that we never see.
        .no_proxy()
        // A signed URL's query is not for the host that it redirects to.
        .referer(false)
        .user_agent(concat!("forkyard/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .timeout(TOTAL_TIMEOUT)
        .build()
}

#[derive(Clone)]
struct Vetter(Arc<Shared>);

impl Vetter {
    fn vet_url(&self, url: &Url) -> Result<(), FetchError> {
        match (url.scheme(), url.host()) {
            ("http" | "https", Some(Host::Domain(_))) => Ok(()),
            ("http" | "https", Some(host @ Host::Ipv4(address))) => {
                self.vet(&host.to_string(), address.into())
            }
            ("http" | "https", Some(host @ Host::Ipv6(address))) => {
                self.vet(&host.to_string(), address.into())
            }
            (scheme, _) => Err(FetchError::Scheme(scheme.to_owned())),
        }
    }

    fn vet(&self, host: &str, address: IpAddr) -> Result<(), FetchError> {
        destination::vet(&self.0.ranges, address).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => FetchError::Denied(host.to_owned()),
            _ => FetchError::Transport(error.to_string()),
        })
    }

    /// The addresses of `host` that may be dialled. If there are none, the reason for the last.
    async fn addresses_of(&self, host: &str) -> Result<Vec<SocketAddr>, FetchError> {
        let mut refusal = FetchError::Lookup(host.to_owned());
        let mut allowed = Vec::new();
        for address in self.0.resolver.lookup_ip(host).await.map_err(|_| refusal.clone())?.iter() {
            match self.vet(host, address) {
                // The client fills in the port.
                Ok(()) => allowed.push(SocketAddr::new(address, 0)),
                Err(error) => refusal = error,
            }
        }
        if allowed.is_empty() { Err(refusal) } else { Ok(allowed) }
    }
}

impl Resolve for Vetter {
    fn resolve(&self, name: Name) -> Resolving {
        let vetter = self.clone();
        Box::pin(async move { Ok(Box::new(vetter.addresses_of(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

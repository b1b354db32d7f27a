//! The server's own requests on a caller's behalf.
//!
//! The caller chooses the URL, so it and each redirect are vetted as a guest's connection would be. The
//! client is then given the vetted address, which leaves no second lookup to differ from the first.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, LOCATION};
use reqwest::{Client, Response, StatusCode, redirect};
use url::Url;

use crate::GatewayResources;
use crate::policy::{Basis, Destination, ProjectRules};
use crate::record::FlowError;

pub const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest silence, before the response or within it.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Why a download failed, in words for the API's caller. Of a URL it shows at most the scheme or host.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("only http and https URLs can be downloaded, not {0}")]
    Scheme(String),
    #[error("{0} would be reached without TLS")]
    Plain(String),
    #[error("{0} is a private or local address, which the operator has not opened with --egress-allow")]
    Denied(String),
    #[error("{0} is outside the project's network ceiling")]
    Ceiling(String),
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
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            Self::Timeout
        } else {
            Self::Transport(FlowError::other(error.without_url()).to_string())
        }
    }
}

/// Makes requests for one project, within its ceiling.
#[derive(Debug)]
pub struct Fetcher {
    pub(crate) shared: Arc<GatewayResources>,
    pub(crate) project: Arc<ProjectRules>,
    pub(crate) needs_tls: bool,
}

impl Fetcher {
    /// Refuses plain HTTP at every hop, but for the host's own loopback.
    pub fn requiring_tls(self) -> Self {
        Self { needs_tls: true, ..self }
    }

    /// Gives the first response that is not a redirect. `Authorization` goes to no other origin than `url`'s.
    pub async fn get(&self, mut url: Url, mut headers: HeaderMap) -> Result<Response, FetchError> {
        for _ in 0..=MAX_REDIRECTS {
            let (client, _) = client_for(self, &url).await?;
            let response = client.get(url.clone()).headers(headers.clone()).send().await?;
            let Some(next) = redirection(&url, &response) else { return Ok(response) };
            if next.origin() != url.origin() {
                headers.remove(AUTHORIZATION);
            }
            url = next;
        }
        Err(FetchError::Redirects)
    }

    /// Follows no redirect.
    pub async fn post(&self, url: Url, headers: HeaderMap, body: String) -> Result<Response, FetchError> {
        Ok(client_for(self, &url).await?.0.post(url).headers(headers).body(body).send().await?)
    }

    /// Whether the URL could be dialled now.
    pub async fn vet(&self, url: &Url) -> Result<(), FetchError> {
        client_for(self, url).await.map(drop)
    }
}

/// Where a response to `url` redirects to, if it does.
pub fn redirection(url: &Url, response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    url.join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

/// A client that can reach the URL's host, and nothing else, with the route that it tries first.
pub async fn client_for(fetcher: &Fetcher, url: &Url) -> Result<(Client, Destination), FetchError> {
    if !["http", "https"].contains(&url.scheme()) {
        return Err(FetchError::Scheme(url.scheme().to_owned()));
    }
    let host = url.host_str().unwrap_or_default();
    let is_loopback =
        host == "localhost" || host.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback());
    if fetcher.needs_tls && url.scheme() == "http" && !is_loopback {
        return Err(FetchError::Plain(host.to_owned()));
    }
    let mut routes = vetted_routes(fetcher, url).await.map_err(|failure| match failure {
        FlowError::Denied(Basis::DeniedRange) => FetchError::Denied(host.to_owned()),
        FlowError::Denied(_) => FetchError::Ceiling(host.to_owned()),
        FlowError::Failed(cause) => FetchError::Transport(cause),
    })?;
    let client = Client::builder()
        .tls_backend_preconfigured(fetcher.shared.trust.http1.as_ref().clone())
        .redirect(redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("forkyard/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .timeout(TOTAL_TIMEOUT);
    let addresses: Vec<_> =
        routes.iter().filter_map(|route| Some(SocketAddr::new(route.address?, route.port))).collect();
    let client = match routes.iter().find_map(|route| fetcher.shared.proxy_for(route)) {
        Some(proxy) => client.proxy(reqwest::Proxy::all(proxy.url.clone())?),
        None => client.resolve_to_addrs(host, &addresses),
    };
    Ok((client.build()?, routes.swap_remove(0)))
}

/// The routes that may be dialled. If there are none, the reason for the last.
async fn vetted_routes(
    Fetcher { shared, project, .. }: &Fetcher,
    url: &Url,
) -> Result<Vec<Destination>, FlowError> {
    let mut refusal = FlowError::other("its host has no address");
    let Some(route) = Destination::of(url) else { return Err(refusal) };
    route.name.iter().try_for_each(|name| project.permit_lookup(name))?;
    let mut routes = shared.resolve(&route).await?;
    routes.retain(|found| {
        // A proxy looks the name up anew, so the name itself must be within the ceiling.
        let judged = if shared.proxy_for(found).is_some() { &[&route, found][..] } else { &[found] };
        let permitted = judged.iter().try_for_each(|route| project.permit(route)).map_err(FlowError::from);
        permitted.and_then(|()| shared.vet(found)).map_err(|failure| refusal = failure).is_ok()
    });
    if routes.is_empty() { Err(refusal) } else { Ok(routes) }
}

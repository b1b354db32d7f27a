//! Under which name a request arrived. That alone decides whether it is for the API or for a preview.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::http::{Request, Uri};
use forkyard_wire::SUBDOMAIN_PREFIX;

/// The names that Vercel's clients use. A request that bears one was redirected here on the client's side.
const VERCEL_API_HOSTS: [&str; 2] = ["vercel.com", "api.vercel.com"];
const VERCEL_PREVIEW_DOMAIN: &str = "vercel.run";

#[derive(Clone, Debug)]
pub struct Arrival {
    /// Absent if the request names no host, or several, or a malformed one.
    pub authority: Option<Authority>,
    pub peer: IpAddr,
    /// Whether the connection has TLS.
    pub secure: bool,
    /// The API's address by the operator's word, without a last slash.
    pub public_url: Option<Arc<str>>,
}

/// A preview as a request names it.
#[derive(Debug, PartialEq, Eq)]
pub struct PreviewName {
    pub subdomain: String,
    /// It is under Vercel's domain, so its client believes that it speaks HTTPS.
    pub redirected: bool,
}

pub fn authority<B>(request: &Request<B>) -> Option<Authority> {
    let mut hosts = request.headers().get_all(HOST).iter();
    let host = hosts.next().filter(|_| hosts.next().is_none());
    let authority = match (Uri::authority(request.uri()), host) {
        (Some(absolute), _) => absolute.clone(),
        (None, host) => host?.as_bytes().try_into().ok()?,
    };
    (!authority.as_str().contains('@')).then_some(authority)
}

impl Arrival {
    /// Other names under `domain` are left to the API, which may well be at `forkyard.localhost`.
    pub fn preview(&self, domain: &str) -> Option<PreviewName> {
        let host = self.host()?;
        let (subdomain, parent) = host.split_once('.')?;
        let redirected = parent == VERCEL_PREVIEW_DOMAIN;
        let named = redirected || (parent == domain && subdomain.starts_with(SUBDOMAIN_PREFIX));
        named.then(|| PreviewName { subdomain: subdomain.to_owned(), redirected })
    }

    /// Where this caller reaches the API. One that is redirected gets its own name back, because Vercel's
    /// command line probes that name on port 443 before it opens a terminal.
    pub fn api_url(&self) -> Option<String> {
        let redirected = self.host().is_some_and(|host| VERCEL_API_HOSTS.contains(&host.as_str()));
        if let Some(url) = self.public_url.as_ref().filter(|_| !redirected) {
            return Some(url.to_string());
        }
        let scheme = if self.secure || redirected { "https" } else { "http" };
        Some(format!("{scheme}://{}", self.authority.as_ref()?))
    }

    fn host(&self) -> Option<String> {
        Some(self.authority.as_ref()?.host().trim_end_matches('.').to_ascii_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn arrival(target: &str, hosts: &[&str]) -> Arrival {
        let request = hosts.iter().fold(Request::get(target), |request, host| request.header(HOST, *host));
        let authority = authority(&request.body(()).unwrap());
        Arrival { authority, peer: Ipv4Addr::LOCALHOST.into(), secure: false, public_url: None }
    }

    fn subdomain(target: &str, hosts: &[&str]) -> Option<String> {
        arrival(target, hosts).preview("localhost").map(|name| name.subdomain)
    }

    #[test]
    fn every_spelling_of_a_previews_name_is_a_preview() {
        for host in ["sb-1.localhost", "SB-1.LocalHost:7440", "sb-1.localhost.:80", "sb-1.vercel.run"] {
            assert_eq!(subdomain("/", &[host]).as_deref(), Some("sb-1"), "{host}");
        }
        assert_eq!(subdomain("http://sb-1.localhost/", &["localhost"]).as_deref(), Some("sb-1"));
    }

    #[test]
    fn no_other_name_is() {
        for host in
            ["localhost", "forkyard.localhost", "sb-1.xlocalhost", "sb-1.localhost.test", "a@sb-1.localhost"]
        {
            assert_eq!(subdomain("/", &[host]), None, "{host}");
        }
        assert_eq!(subdomain("/", &["sb-1.localhost", "localhost"]), None);
        assert_eq!(subdomain("http://localhost/", &["sb-1.localhost"]), None);
    }
}

//! Requests to one repository, logging in whenever the registry asks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use forkyard_wire::{DOCKER_HUB, Login, Reference};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;
use url::{Host, Url};

use super::Transport;
use super::challenge::Challenge;
use crate::{Error, MAX_DOCUMENT_BYTES};

const DOCKER_HUB_API: &str = "registry-1.docker.io";
const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

#[derive(Debug)]
pub struct Session<T> {
    transport: T,
    pub reference: Reference,
    login: Option<Login>,
    /// What every request carries. A token can expire during a pull, and is then replaced.
    headers: Mutex<HeaderMap>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl<T: Transport> Session<T> {
    pub fn new(transport: T, reference: Reference, login: Option<Login>) -> Self {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(ACCEPTED))]);
        Self { transport, reference, login, headers: Mutex::new(headers) }
    }

    /// Gives a success unread. `kind` is `manifests` or `blobs`, and `name` a checked tag or digest.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Response, Error> {
        let url = url_of(&self.reference, kind, name);
        let mut headers = self.headers.lock().await;
        let mut response = self.send(&url, headers.clone()).await?;
        // A host that the registry redirects to has no say in where the login goes.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            headers.insert(AUTHORIZATION, self.answer(&url, response.headers()).await?);
            response = self.send(&url, headers.clone()).await?;
        }
        match response.status() {
            StatusCode::NOT_FOUND if kind == "manifests" => Err(Error::Unknown),
            _ => self.success(response),
        }
    }

    async fn answer(&self, url: &Url, refusal: &HeaderMap) -> Result<HeaderValue, Error> {
        let challenges = refusal.get_all(WWW_AUTHENTICATE);
        let challenge = challenges.iter().find_map(|header| Challenge::parse(header.to_str().ok()?));
        match challenge.ok_or_else(|| self.denied())? {
            Challenge::Basic => self.basic().ok_or_else(|| self.denied()),
            Challenge::Bearer { realm, service } if ["https", url.scheme()].contains(&realm.scheme()) => {
                self.token(realm, service).await
            }
            Challenge::Bearer { .. } => Err(Error::Realm),
        }
    }

    /// Asks only to read this repository, whatever scope the registry suggests.
    async fn token(&self, mut realm: Url, service: Option<String>) -> Result<HeaderValue, Error> {
        realm
            .query_pairs_mut()
            .extend_pairs(service.map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.reference.repository()));
        let headers = self.basic().into_iter().map(|login| (AUTHORIZATION, login)).collect();
        let json = read_document(self.success(self.send(&realm, headers).await?)?).await?;
        // The parser's message could quote the token.
        let grant: Grant = serde_json::from_slice(&json).map_err(|_| Error::Token)?;
        let token = [grant.token, grant.access_token].into_iter().flatten().find(|token| !token.is_empty());
        token.and_then(|token| secret(format!("Bearer {token}"))).ok_or(Error::Token)
    }

    fn basic(&self) -> Option<HeaderValue> {
        let Login { username, password } = self.login.as_ref()?;
        secret(format!("Basic {}", STANDARD.encode(format!("{username}:{password}"))))
    }

    async fn send(&self, url: &Url, headers: HeaderMap) -> Result<Response, Error> {
        self.transport.get(url.clone(), headers).await.map_err(Error::Transport)
    }

    fn success(&self, response: Response) -> Result<Response, Error> {
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.denied()),
            status => Err(Error::Status(status)),
        }
    }

    fn denied(&self) -> Error {
        match &self.login {
            Some(login) => Error::LoginRefused(login.username.clone()),
            None => Error::LoginNeeded(self.reference.registry().to_owned()),
        }
    }
}

/// Only a registry on this machine is spoken to without TLS.
fn url_of(reference: &Reference, kind: &str, name: &str) -> Url {
    let host = Some(reference.registry()).filter(|host| *host != DOCKER_HUB).unwrap_or(DOCKER_HUB_API);
    let with = |scheme| {
        Url::parse(&format!("{scheme}://{host}/v2/{}/{kind}/{name}", reference.repository()))
            .expect("a reference's parts are safe in a URL")
    };
    match with("https").host() {
        Some(Host::Domain("localhost")) => with("http"),
        Some(Host::Ipv4(address)) if address.is_loopback() => with("http"),
        _ => with("https"),
    }
}

fn secret(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub async fn read_document(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut document = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        document.extend_from_slice(&chunk);
        if document.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(Error::DocumentTooLarge("a document of the registry's".to_owned()));
        }
    }
    Ok(document)
}

pub async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>, Error> {
    response.chunk().await.map_err(|error| if error.is_timeout() { Error::Timeout } else { Error::BrokeOff })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls() {
        for (text, url) in [
            ("localhost:5000/app", "http://localhost:5000/v2/app/manifests/1"),
            ("127.0.0.1/app", "http://127.0.0.1/v2/app/manifests/1"),
            ("127.0.0.1.example/app", "https://127.0.0.1.example/v2/app/manifests/1"),
            ("192.0.2.1:80/app", "https://192.0.2.1:80/v2/app/manifests/1"),
        ] {
            assert_eq!(url_of(&Reference::parse("image", text).unwrap(), "manifests", "1").as_str(), url);
        }
    }
}

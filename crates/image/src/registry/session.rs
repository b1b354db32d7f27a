//! Requests to one repository, logging in whenever the registry asks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use forkyard_model::{DOCKER_HUB, Login, Reference};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RANGE, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;
use url::{Host, Url, form_urlencoded};

use super::Transport;
use super::challenge::Challenge;
use super::retry::RetrySchedule;
use crate::{Error, MAX_DOCUMENT_BYTES, Reason};

const DOCKER_HUB_API: &str = "registry-1.docker.io";
const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

#[derive(Debug)]
pub struct RegistrySession<T> {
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

impl<T: Transport> RegistrySession<T> {
    pub fn new(transport: T, reference: Reference, login: Option<Login>) -> Self {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(ACCEPTED))]);
        Self { transport, reference, login, headers: Mutex::new(headers) }
    }

    /// A manifest or a configuration. `kind` is `manifests` or `blobs`, and `name` a checked tag or digest.
    pub async fn document(&self, kind: &str, name: &str) -> Result<Vec<u8>, Error> {
        let mut backoff = RetrySchedule::short();
        loop {
            match async { read_document(self.get(kind, name, 0).await?).await }.await {
                Err(error) => backoff.wait_after(error).await?,
                document => return document,
            }
        }
    }

    /// Asks once, for the bytes from `offset` on, and gives a success unread.
    pub async fn get(&self, kind: &str, name: &str, offset: u64) -> Result<Response, Error> {
        let url = url_of(&self.reference, kind, name);
        let send = |mut headers: HeaderMap| {
            if offset > 0 {
                headers
                    .insert(RANGE, HeaderValue::try_from(format!("bytes={offset}-")).expect("it is ASCII"));
            }
            self.transport.get(url.clone(), headers)
        };
        let mut headers = self.headers.lock().await;
        let mut response = send(headers.clone()).await?;
        // A host that the registry redirects to has no say in where the login goes.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == url.origin()
            && let Some(answer) = self.answer(&url, response.headers()).await?
        {
            headers.insert(AUTHORIZATION, answer);
            response = send(headers.clone()).await?;
        }
        let sent = headers.get(AUTHORIZATION);
        match response.status() {
            StatusCode::NOT_FOUND if kind == "manifests" => {
                Err(Error::Unknown(self.reason(response, sent).await))
            }
            _ => self.success(response, sent).await,
        }
    }

    async fn answer(&self, url: &Url, refusal: &HeaderMap) -> Result<Option<HeaderValue>, Error> {
        let challenges = refusal.get_all(WWW_AUTHENTICATE);
        let challenge = challenges.iter().find_map(|header| Challenge::parse(header.to_str().ok()?));
        match challenge {
            None => Ok(None),
            Some(Challenge::Basic) => Ok(self.basic()),
            Some(Challenge::Bearer { realm, service })
                if ["https", url.scheme()].contains(&realm.scheme()) =>
            {
                self.token(realm, service).await.map(Some)
            }
            Some(Challenge::Bearer { .. }) => Err(Error::Realm),
        }
    }

    /// Asks only to read this repository, whatever scope the registry suggests.
    async fn token(&self, mut realm: Url, service: Option<String>) -> Result<HeaderValue, Error> {
        let scope = format!("repository:{}:pull", self.reference.repository());
        let mut fields: Vec<_> = service.as_deref().map(|service| ("service", service)).into_iter().collect();
        fields.push(("scope", &scope));
        let basic = self.basic();
        let response = match &self.login {
            Some(Login { username, password }) if username == Login::IDENTITY_TOKEN => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("refresh_token", password),
                    ("client_id", "forkyard"),
                ]);
                let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
                let kind = (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
                self.transport.post(realm, HeaderMap::from_iter([kind]), form).await?
            }
            _ => {
                realm.query_pairs_mut().extend_pairs(fields);
                let headers = basic.iter().map(|login| (AUTHORIZATION, login.clone())).collect();
                self.transport.get(realm, headers).await?
            }
        };
        let json = read_document(self.success(response, basic.as_ref()).await?).await?;
        // The parser's message could quote the token.
        let grant: Grant = serde_json::from_slice(&json).map_err(|_| Error::Token)?;
        let token = [grant.token, grant.access_token].into_iter().flatten().find(|token| !token.is_empty());
        token.and_then(|token| secret(format!("Bearer {token}"))).ok_or(Error::Token)
    }

    /// An identity token is only for a token service.
    fn basic(&self) -> Option<HeaderValue> {
        let Login { username, password } =
            self.login.as_ref().filter(|login| login.username != Login::IDENTITY_TOKEN)?;
        secret(format!("Basic {}", STANDARD.encode(format!("{username}:{password}"))))
    }

    /// `sent` is the request's `Authorization`.
    async fn success(&self, response: Response, sent: Option<&HeaderValue>) -> Result<Response, Error> {
        let (status, retry_after) = (response.status(), T::retry_after(&response));
        if status.is_success() {
            return Ok(response);
        }
        let reason = self.reason(response, sent).await;
        Err(match (status, &self.login) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(login)) => {
                Error::LoginRefused(login.username.clone(), reason)
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) => {
                Error::LoginNeeded(self.reference.registry().to_owned(), reason)
            }
            _ => Error::Status { status, reason, retry_after },
        })
    }

    async fn reason(&self, response: Response, sent: Option<&HeaderValue>) -> Reason {
        let sent = sent.and_then(|header| Some(header.to_str().ok()?.split_once(' ')?.1.to_owned()));
        let secrets: Vec<_> =
            sent.into_iter().chain(self.login.iter().map(|login| login.password.clone())).collect();
        Reason::read(response, &secrets).await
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

async fn read_document(mut response: Response) -> Result<Vec<u8>, Error> {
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

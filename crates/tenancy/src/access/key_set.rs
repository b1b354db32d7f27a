//! An issuer's public keys, fetched when a token needs them.
//!
//! Anyone can send a token with an unknown key id, so fetches are spaced out, and a token whose key is
//! known and fresh never waits for one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use forkyard_common::{During, Result, lock, refuse};
use forkyard_model::Code;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use reqwest::{Certificate, Client, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::issuer::{OidcIssuer, SecureUrl};

/// How long a key that the issuer has withdrawn can go on being accepted.
const FRESH: Duration = Duration::from_secs(5 * 60);
/// The same, while the issuer does not answer.
const STALE: Duration = Duration::from_secs(60 * 60);
const BETWEEN_FETCHES: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 256 * 1024;

type PublicKeys = HashMap<String, DecodingKey>;

#[derive(Debug)]
pub struct KeySet {
    issuer: OidcIssuer,
    client: Client,
    fetched: Mutex<Option<(Instant, PublicKeys)>>,
    /// When the last fetch ended, well or badly. Held during one.
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

impl KeySet {
    pub(super) fn new(issuer: OidcIssuer, extra_certificates: &[String]) -> Result<Arc<Self>> {
        let certificates = Certificate::from_pem_bundle(extra_certificates.concat().as_bytes());
        let client = Client::builder()
            .tls_certs_merge(certificates.during("read the extra certificates")?)
            .redirect(redirect::Policy::none())
            .no_proxy()
            .user_agent(concat!("forkyard/", env!("CARGO_PKG_VERSION")))
            .timeout(FETCH_TIMEOUT)
            .build()
            .during("prepare to reach an OIDC issuer")?;
        Ok(Arc::new(Self { issuer, client, fetched: Mutex::default(), last_attempt: Default::default() }))
    }

    pub async fn key(self: &Arc<Self>, id: &str) -> Result<DecodingKey> {
        if let Some(Some(key)) = self.cached(id, FRESH) {
            return Ok(key);
        }
        // In a task of its own, or callers who hang up could abort one fetch after another.
        tokio::spawn(Arc::clone(self).refresh()).await.during("fetch an issuer's keys")?;
        match self.cached(id, STALE) {
            Some(Some(key)) => Ok(key),
            Some(None) => refuse(Code::Forbidden, "The token's issuer has no signing key with its `kid`."),
            None => refuse(
                Code::InternalError,
                "The server could not fetch the keys of the token's issuer. Its log has the cause.",
            ),
        }
    }

    /// If there are keys younger than `age`, the one with this id among them.
    fn cached(&self, id: &str, age: Duration) -> Option<Option<DecodingKey>> {
        lock(&self.fetched)
            .as_ref()
            .filter(|(at, _)| at.elapsed() < age)
            .map(|(_, keys)| keys.get(id).cloned())
    }

    async fn refresh(self: Arc<Self>) {
        let mut last_attempt = self.last_attempt.lock().await;
        if last_attempt.is_some_and(|at| at.elapsed() < BETWEEN_FETCHES) {
            return;
        }
        match self.fetch().await {
            Ok(keys) => *lock(&self.fetched) = Some((Instant::now(), keys)),
            Err(error) => tracing::warn!("the OIDC issuer {}: {}", self.issuer.url, error.chain()),
        }
        *last_attempt = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<PublicKeys> {
        #[derive(Deserialize)]
        struct Published {
            /// One of a kind that we cannot read must not spoil the others.
            keys: Vec<Value>,
        }
        let SecureUrl(url) = match &self.issuer.keys_url {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let Published { keys } = self.get(url.as_str(), "fetch its keys").await?;
        Ok(keys.into_iter().filter_map(|key| self.signing_key(serde_json::from_value(key).ok()?)).collect())
    }

    fn signing_key(&self, jwk: Jwk) -> Option<(String, DecodingKey)> {
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let usable = key.family() == self.issuer.algorithm.family()
            && jwk.common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature);
        usable.then(|| (jwk.common.key_id.unwrap_or_default(), key))
    }

    async fn discover(&self) -> Result<SecureUrl> {
        const ACTION: &str = "fetch its discovery document";
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: SecureUrl,
        }
        let url = format!("{}/.well-known/openid-configuration", self.issuer.url);
        let Discovery { issuer, jwks_uri } = self.get(&url, ACTION).await?;
        if self.issuer.is(&issuer) {
            Ok(jwks_uri)
        } else {
            Err(format!("it is that of {issuer:?}")).during(ACTION)
        }
    }

    async fn get<T: DeserializeOwned>(&self, url: &str, action: &'static str) -> Result<T> {
        let mut response = self.client.get(url).send().await.during(action)?;
        if !response.status().is_success() {
            return Err(format!("{url} answered {}", response.status())).during(action);
        }
        let mut document = Vec::new();
        while let Some(chunk) = response.chunk().await.during(action)? {
            document.extend(chunk);
            if document.len() > MAX_DOCUMENT_BYTES {
                return Err(format!("{url} is over {MAX_DOCUMENT_BYTES} bytes")).during(action);
            }
        }
        serde_json::from_slice(&document).during(action)
    }
}

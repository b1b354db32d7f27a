//! The command line's connection to a server.

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use forkyard_wire::{ApiError, Code, ErrorReply, Pagination};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

const DEFAULT_URL: &str = "http://127.0.0.1:7440";
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
/// How long a request is repeated once the server has been heard from, which outlasts its restart.
const RETRY_PATIENCE: Duration = Duration::from_secs(60);
/// How long before that, when it is more likely that there is no server.
const FIRST_RETRY_PATIENCE: Duration = Duration::from_secs(1);
pub const RETRY_PAUSE: Duration = Duration::from_millis(250);
const PAGE_SIZE: &str = "100";

/// The code of the server's refusal, if the error is one.
pub fn code_of(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref::<ApiError>().map(|refusal| refusal.code)
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    key: String,
    heard_from: AtomicBool,
}

impl Client {
    pub fn from_environment() -> anyhow::Result<Self> {
        let variable =
            |name| env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let key = variable("FORKYARD_TOKEN")
            .context("set FORKYARD_TOKEN to a key; the first is in the file admin-token in the server's data directory")?;
        let url = variable("FORKYARD_URL").unwrap_or_else(|| DEFAULT_URL.to_owned());
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("FORKYARD_URL must be a URL such as {DEFAULT_URL}"))?;
        ensure!(key.bytes().all(|byte| byte.is_ascii_graphic()), "FORKYARD_TOKEN is not a key");
        let http = reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_PATIENCE);
        // Loading the host's CAs fails where there are none, and plain HTTP needs none.
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        let http = http.build().context(
            "could not load the host's CAs; install ca-certificates, or name a PEM file in SSL_CERT_FILE",
        )?;
        Ok(Self { http, url, key, heard_from: AtomicBool::new(false) })
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("a web URL has a path").pop_if_empty().extend(path);
        self.http.request(method, url).bearer_auth(&self.key)
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.open(request).await?.json().await.with_context(|| self.strange())
    }

    /// Gives a success unread. A refusal comes back as the server's own [`ApiError`].
    pub async fn open(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        self.accept(request.send().await).await
    }

    /// As [`Self::open_patiently`], for a reply in JSON.
    pub async fn send_patiently<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.open_patiently(request).await?.json().await.with_context(|| self.strange())
    }

    /// As [`Self::open`], but repeats the request while the server, or a proxy's way to it, is down. It is
    /// sent with an idempotency key, so it must be of a kind that takes one, or be harmless to repeat.
    pub async fn open_patiently(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let request = request.header("idempotency-key", format!("{:032x}", rand::random::<u128>()));
        let mut first_failure = None;
        loop {
            let outcome = request.try_clone().context("the request cannot be repeated")?.send().await;
            let down = outcome.as_ref().map_or(true, |response| {
                matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE)
            });
            let patience =
                if self.heard_from.load(Ordering::Relaxed) { RETRY_PATIENCE } else { FIRST_RETRY_PATIENCE };
            if !down || first_failure.get_or_insert_with(Instant::now).elapsed() >= patience {
                return self.accept(outcome).await;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// The items in `field` of every page of a list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        field: &str,
    ) -> anyhow::Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let request = request.try_clone().context("the request cannot be repeated")?;
            let query = [("limit", Some(PAGE_SIZE)), ("cursor", cursor.as_deref())];
            let page: Value = self.send_patiently(request.query(&query)).await?;
            items.extend(Vec::<T>::deserialize(&page[field]).with_context(|| self.strange())?);
            cursor = Pagination::deserialize(&page["pagination"]).with_context(|| self.strange())?.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    async fn accept(&self, outcome: reqwest::Result<Response>) -> anyhow::Result<Response> {
        let trust =
            if self.url.scheme() == "https" { ", and name a private CA in SSL_CERT_FILE" } else { "" };
        let unreachable =
            || format!("could not reach {}; start `forkyard serve` or set FORKYARD_URL{trust}", self.url);
        let response = outcome.map_err(reqwest::Error::without_url).with_context(unreachable)?;
        self.heard_from.store(true, Ordering::Relaxed);
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            Ok(response)
        } else {
            let strange = || format!("{}, but with {status}", self.strange());
            Err(response.json::<ErrorReply>().await.with_context(strange)?.error.into())
        }
    }

    fn strange(&self) -> String {
        format!("{} does not answer as a Forkyard server does", self.url)
    }
}

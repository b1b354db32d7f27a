//! The command line's connection to a server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context, ensure};
use forkyard_wire::{ApiError, Code, ErrorReply, Pagination};
use reqwest::{Certificate, ClientBuilder, Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

const DEFAULT_URL: &str = "http://127.0.0.1:7440";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request is repeated once the server has been heard from, which outlasts its restart.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long before that, when it is more likely that there is no server.
const FIRST_RETRY_TIMEOUT: Duration = Duration::from_secs(1);
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const PAGE_SIZE: usize = 100;

/// The code of the server's refusal, if the error is one.
pub fn code_of(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref::<ApiError>().map(|refusal| refusal.code)
}

/// The advice for [`Code::Held`].
pub const HELD: &str = "`forkyard release` ends a hold.";

/// Adds to a refusal with this code the next step, in the command line's terms.
pub fn advise(code: Code, advice: &str) -> impl FnOnce(anyhow::Error) -> anyhow::Error {
    move |mut error| {
        if let Some(refusal) = error.downcast_mut::<ApiError>().filter(|refusal| refusal.code == code) {
            refusal.message = format!("{} {advice}", refusal.message);
        }
        error
    }
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    key: String,
    has_connected: AtomicBool,
}

/// Leaves the key out.
impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("url", &self.url).finish_non_exhaustive()
    }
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
        let http = reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT);
        // Loading the host's CAs fails where there are none, and plain HTTP needs none.
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { trust_named_cas(http)? };
        let http = http.build().context(
            "could not load the host's CAs; install ca-certificates, or name a PEM file in SSL_CERT_FILE",
        )?;
        Ok(Self { http, url, key, has_connected: AtomicBool::new(false) })
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("a web URL has a path").pop_if_empty().extend(path);
        self.http.request(method, url).bearer_auth(&self.key)
    }

    /// A request to one of the routes that Vercel lacks, which are beneath `/forkyard/v1`.
    pub fn extension(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request(method, &[&["forkyard", "v1"], path].concat())
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.open(request).await?.json().await.with_context(|| self.unexpected_reply())
    }

    /// Calls one of the routes of [`Self::extension`].
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> anyhow::Result<T> {
        let request = self.extension(method, path);
        self.send(if let Some(body) = body { request.json(&body) } else { request }).await
    }

    /// Gives a success unread. A refusal comes back as the server's own [`ApiError`].
    pub async fn open(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        self.accept(request.send().await).await
    }

    /// As [`Self::open_with_retry`], for a reply in JSON.
    pub async fn send_with_retry<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.open_with_retry(request).await?.json().await.with_context(|| self.unexpected_reply())
    }

    /// As [`Self::open`], but repeats the request while the server, or a proxy's way to it, is down. It is
    /// sent with an idempotency key, so it must be of a kind that takes one, or be harmless to repeat.
    pub async fn open_with_retry(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let request = request.header("idempotency-key", format!("{:032x}", rand::random::<u128>()));
        let mut first_failure = None;
        loop {
            let outcome = request.try_clone().context("the request cannot be repeated")?.send().await;
            let down = outcome.as_ref().map_or(true, |response| {
                matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE)
            });
            let timeout =
                if self.has_connected.load(Ordering::Relaxed) { RETRY_TIMEOUT } else { FIRST_RETRY_TIMEOUT };
            if !down || first_failure.get_or_insert_with(Instant::now).elapsed() >= timeout {
                return self.accept(outcome).await;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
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
            let query = [("limit", Some(PAGE_SIZE.to_string())), ("cursor", cursor)];
            let page: Value = self.send_with_retry(request.query(&query)).await?;
            items.extend(Vec::<T>::deserialize(&page[field]).with_context(|| self.unexpected_reply())?);
            cursor =
                Pagination::deserialize(&page["pagination"]).with_context(|| self.unexpected_reply())?.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// The newest `count` of the items in `field` of a list, oldest first.
    pub async fn latest<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
        field: &str,
        count: usize,
    ) -> anyhow::Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        while items.len() < count {
            let limit = (count - items.len()).min(PAGE_SIZE).to_string();
            let query = [("sortOrder", Some("desc")), ("limit", Some(&limit)), ("cursor", cursor.as_deref())];
            let mut page: Value = self.send_with_retry(request().query(&query)).await?;
            items.extend(serde_json::from_value::<Vec<T>>(page[field].take())?);
            cursor = page["pagination"]["next"].as_str().map(str::to_owned);
            if cursor.is_none() {
                break;
            }
        }
        items.reverse();
        Ok(items)
    }

    async fn accept(&self, outcome: reqwest::Result<Response>) -> anyhow::Result<Response> {
        let trust =
            if self.url.scheme() == "https" { ", and name a private CA in SSL_CERT_FILE" } else { "" };
        let unreachable =
            || format!("could not reach {}; start `forkyard serve` or set FORKYARD_URL{trust}", self.url);
        let response = outcome.map_err(reqwest::Error::without_url).with_context(unreachable)?;
        self.has_connected.store(true, Ordering::Relaxed);
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            Ok(response)
        } else {
            let unexpected_reply = || format!("{}, but with {status}", self.unexpected_reply());
            Err(response.json::<ErrorReply>().await.with_context(unexpected_reply)?.error.into())
        }
    }

    fn unexpected_reply(&self) -> String {
        format!("{} does not answer as a Forkyard server does", self.url)
    }
}

/// On Linux the TLS library reads `SSL_CERT_FILE` by itself. Elsewhere it asks only the system's store.
fn trust_named_cas(http: ClientBuilder) -> anyhow::Result<ClientBuilder> {
    let file = env::var_os("SSL_CERT_FILE").filter(|file| !cfg!(target_os = "linux") && !file.is_empty());
    let Some(file) = file else { return Ok(http) };
    let read = || anyhow::Ok(Certificate::from_pem_bundle(&std::fs::read(&file)?)?);
    let cas = read().with_context(|| format!("could not read SSL_CERT_FILE, {}", file.display()))?;
    Ok(http.tls_certs_only(cas))
}

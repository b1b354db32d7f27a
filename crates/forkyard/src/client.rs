//! The command line's connection to a server.

use std::env;

use anyhow::{Context, ensure};
use forkyard_wire::ErrorReply;
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use url::Url;

const DEFAULT_URL: &str = "http://127.0.0.1:7440";

pub struct Client {
    http: reqwest::Client,
    url: Url,
    key: String,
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
        Ok(Self { http: reqwest::Client::builder().no_proxy().build()?, url, key })
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("a web URL has a path").pop_if_empty().extend(path);
        self.http.request(method, url).bearer_auth(&self.key)
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.open(request).await?.json().await.with_context(|| self.strange())
    }

    /// Gives a success unread. A refusal comes back as the server's own [`ApiError`](forkyard_wire::ApiError).
    pub async fn open(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let unreachable =
            || format!("could not reach {}; start `forkyard serve` or set FORKYARD_URL", self.url);
        let response = request.send().await.map_err(reqwest::Error::without_url).with_context(unreachable)?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(response.json::<ErrorReply>().await.with_context(|| self.strange())?.error.into())
        }
    }

    fn strange(&self) -> String {
        format!("{} does not answer as a Forkyard server does", self.url)
    }
}

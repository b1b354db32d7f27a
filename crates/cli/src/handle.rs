//! A sandbox with its current session, which is started again when a request finds it stopped.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use forkyard_wire::{Code, Sandbox, SandboxReply, Session, SessionReply};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::{Client, HELD, advise, code_of};

pub const UNKNOWN_SANDBOX: &str = "`forkyard ls` shows them, and `forkyard create` makes one.";
/// A session that is in use is extended by this much at a time.
const EXTENSION_MS: u64 = 5 * 60 * 1000;
/// That is done this long before its deadline, which allows for clocks that differ.
const EXTENSION_LEAD_MS: u64 = 2 * 60 * 1000;

pub struct SandboxHandle<'a> {
    pub client: &'a Client,
    pub sandbox: Sandbox,
    pub session: Session,
}

impl<'a> SandboxHandle<'a> {
    pub fn new(client: &'a Client, SandboxReply { sandbox, session, .. }: SandboxReply) -> Self {
        Self { client, sandbox, session }
    }

    /// Leaves a stopped sandbox stopped.
    pub async fn find(client: &'a Client, name: &str) -> anyhow::Result<Self> {
        Self::get(client, name, false).await
    }

    async fn get(client: &'a Client, name: &str, resume: bool) -> anyhow::Result<Self> {
        Ok(Self::new(client, get_sandbox(client, name, &[("resume", Some(resume))]).await?))
    }

    /// A request to a route beneath the session.
    pub fn post(&self, path: &[&str]) -> RequestBuilder {
        let session = ["v2", "sandboxes", "sessions", self.session.id.as_ref()];
        self.client.request(Method::POST, &[&session, path].concat())
    }

    /// Makes a request of the session. If that has ended, the request had no effect, and goes to a new one.
    pub async fn resuming<T>(
        &mut self,
        request: impl AsyncFn(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        match request(self).await {
            Err(error) if session_has_ended(&error) => {
                *self = Self::get(self.client, &self.sandbox.name, true).await?;
                request(self).await
            }
            outcome => outcome,
        }
    }

    /// Posts JSON that is safe to repeat, resuming the sandbox if need be.
    pub async fn call<T: DeserializeOwned>(&mut self, path: &[&str], body: &Value) -> anyhow::Result<T> {
        self.resuming(async |handle| handle.client.send_with_retry(handle.post(path).json(body)).await).await
    }

    /// Keeps the session from timing out for as long as this is polled, and the server allows.
    pub async fn keep_alive(&self) -> Infallible {
        let mut timeout = self.session.timeout;
        loop {
            let due = (self.session.started_at + timeout).saturating_sub(EXTENSION_LEAD_MS);
            let now = Timestamp::now().as_millisecond().cast_unsigned();
            tokio::time::sleep(Duration::from_millis(due.saturating_sub(now))).await;
            let request = self.post(&["extend-timeout"]).json(&json!({ "duration": EXTENSION_MS }));
            match self.client.send_with_retry::<SessionReply>(request).await {
                Ok(reply) => timeout = reply.session.timeout,
                // The session will end, and whatever runs in it then says why.
                Err(_) => return pending().await,
            }
        }
    }
}

pub fn session_has_ended(error: &anyhow::Error) -> bool {
    matches!(code_of(error), Some(Code::SandboxStopped | Code::SandboxStopping | Code::SandboxSnapshotting))
}

pub async fn get_sandbox(
    client: &Client,
    name: &str,
    query: &[(&str, Option<bool>)],
) -> anyhow::Result<SandboxReply> {
    let given: Vec<_> = query.iter().filter_map(|(name, value)| Some((name, (*value)?))).collect();
    let request = client.request(Method::GET, &["v2", "sandboxes", name]).query(&given);
    let gone = format!("Its files are gone; `forkyard rm {name}` frees the name.");
    client
        .send_with_retry(request)
        .await
        .map_err(advise(Code::NotFound, UNKNOWN_SANDBOX))
        .map_err(advise(Code::SnapshotNotFound, &gone))
        .map_err(advise(Code::Held, HELD))
}

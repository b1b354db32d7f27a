//! The commands that keep and fork state, and the project's settings.

mod drive;
mod project;
mod sandbox;
mod snapshot;
pub mod table;
mod template;

use clap::Subcommand;
use forkyard_wire::{ApiError, Code, SnapshotId, check_name};
use jiff::{Span, SpanRelativeTo};
use reqwest::Method;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde_json::Value;

use crate::client::Client;
use crate::report::Report;

#[derive(Debug, Subcommand)]
pub enum Command {
    #[command(flatten)]
    Sandbox(sandbox::Command),
    /// Take, list, show and delete snapshots
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Build, name, list and delete templates: snapshots with a name
    #[command(subcommand)]
    Template(template::Command),
    /// Create, list, fork and delete drives: storage that outlasts sandboxes
    #[command(subcommand)]
    Drive(drive::Command),
    /// Make and list teams
    #[command(subcommand)]
    Team(project::team::Command),
    /// Make and list projects, and show and change their settings and quotas
    #[command(subcommand)]
    Project(project::Command),
    /// Make, list and revoke keys
    #[command(subcommand)]
    Key(project::key::Command),
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, report: Report) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        match self {
            Self::Sandbox(command) => command.run(&client, report).await,
            Self::Snapshot(command) => command.run(&client, report).await,
            Self::Template(command) => command.run(&client, report).await,
            Self::Drive(command) => command.run(&client, report).await,
            Self::Team(command) => command.run(&client, report).await,
            Self::Project(command) => command.run(&client, report).await,
            Self::Key(command) => command.run(&client, report).await,
        }
    }
}

/// Calls a route beneath `/forkyard/v1`.
pub async fn call<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &[&str],
    body: Option<Value>,
) -> anyhow::Result<T> {
    let request = client.request(method, &[&["forkyard", "v1"], path].concat());
    client.send(if let Some(body) = body { request.json(&body) } else { request }).await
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

pub fn name(text: &str) -> Result<String, ApiError> {
    check_name("name", text.trim()).map(|()| text.trim().to_owned())
}

pub fn snapshot_id(text: &str) -> Result<SnapshotId, &'static str> {
    text.trim()
        .parse()
        .or(Err("give a snapshot's id, which starts with snap_; `forkyard snapshot list` shows them"))
}

/// A duration as people write it.
pub fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_lowercase();
    // Zero alone needs no unit.
    let span = if text == "0" { Ok(Span::new()) } else { text.parse() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let milliseconds = duration.ok().and_then(|duration| u64::try_from(duration.as_millis()).ok());
    milliseconds.ok_or("write a duration with its unit, such as 90m, 24h or 7d")
}

/// One of the API's words, such as a role, in any case.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.trim().to_lowercase().into_deserializer())
}

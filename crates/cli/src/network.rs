//! `forkyard network`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{
    CeilingReply, Connection, ConnectionList, ConnectionQuery, NetworkPolicy, SandboxReply, Verdict,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::Client;
use crate::input::read_json;
use crate::reporter::Reporter;
use crate::table::{table, time};

const PAGE_SIZE: u32 = 1000;

#[derive(Debug, Subcommand)]
pub enum NetworkCommand {
    /// Replace a sandbox's network policy, on its open connections too
    Set {
        sandbox: String,
        /// The policy as JSON; - is standard input
        file: PathBuf,
    },
    /// List the connections and lookups of a sandbox's latest session
    Log {
        sandbox: String,
        /// Only those that were denied
        #[arg(long)]
        denied: bool,
    },
    /// Show or set the most that the project's sandboxes can reach, whatever their policies
    Ceiling {
        /// A policy without rules, as JSON; - is standard input
        file: Option<PathBuf>,
        /// Remove the ceiling
        #[arg(long, conflicts_with = "file")]
        remove: bool,
    },
}

impl NetworkCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        match self {
            Self::Set { sandbox, file } => {
                let request = client.request(Method::PATCH, &["v2", "sandboxes", &sandbox]);
                let reply: SandboxReply =
                    client.send(request.json(&json!({ "networkPolicy": read_policy(&file)? }))).await?;
                reporter
                    .result(&reply, describe(reply.sandbox.network_policy.as_ref(), "There is no policy.")?)
            }
            Self::Log { sandbox, denied } => {
                log(&client, &sandbox, denied.then_some(Verdict::Denied), reporter).await
            }
            Self::Ceiling { file, remove } => {
                let request = |method| client.extension(method, &["network-ceiling"]);
                let request = match file {
                    Some(file) => request(Method::PUT).json(&read_policy(&file)?),
                    None => request(if remove { Method::DELETE } else { Method::GET }),
                };
                let reply: CeilingReply = client.send(request).await?;
                reporter.result(&reply, describe(reply.ceiling.as_ref(), "There is no ceiling.")?)
            }
        }
    }
}

/// The SDKs write a mode as a bare string, so that is taken too.
fn read_policy(file: &Path) -> anyhow::Result<Value> {
    Ok(match read_json(file).with_context(|| format!("could not use {}", file.display()))? {
        Value::Object(policy) => policy.into(),
        mode => json!({ "mode": mode.as_str().context("a policy is a JSON object, or the name of a mode")? }),
    })
}

fn describe(policy: Option<&NetworkPolicy>, absence: &str) -> serde_json::Result<String> {
    policy.map_or(Ok(absence.to_owned()), serde_json::to_string_pretty)
}

async fn log(
    client: &Client,
    sandbox: &str,
    verdict: Option<Verdict>,
    reporter: Reporter,
) -> anyhow::Result<()> {
    let reply: SandboxReply = client.send(client.request(Method::GET, &["v2", "sandboxes", sandbox])).await?;
    let path = ["forkyard", "v1", "sessions", reply.session.id.as_ref(), "connections"];
    let mut query = ConnectionQuery { verdict, limit: Some(PAGE_SIZE), cursor: None };
    let mut ended = Vec::new();
    let last = loop {
        let mut page: ConnectionList = client.send(client.request(Method::GET, &path).query(&query)).await?;
        ended.append(&mut page.connections);
        query.cursor = page.pagination.next.take();
        if query.cursor.is_none() {
            break page;
        }
    };
    let rows = ended
        .iter()
        .map(|entry| row(entry, ""))
        .chain(last.open.iter().map(|entry| row(entry, "still open")));
    let text =
        table(["TIME", "VERDICT", "KIND", "HOST", "ADDRESS", "RULE", "SENT", "RECEIVED", "NOTE"], rows);
    let warning =
        if last.truncated { "\nThe record is incomplete: it is full, or could not be written." } else { "" };
    let whole = json!({ "connections": ended, "open": last.open, "truncated": last.truncated });
    reporter.result(&whole, format_args!("{text}{warning}"))
}

fn row(entry: &Connection, state: &str) -> [String; 9] {
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let port = entry.port.map(|port| format!(":{port}"));
    [
        time(entry.at),
        word(json!(entry.verdict)),
        if entry.intercepted { "https".to_owned() } else { word(json!(entry.protocol)) },
        entry.host.clone().unwrap_or_default(),
        entry.address.iter().cloned().chain(port).collect(),
        entry.rule.clone(),
        ByteSize(entry.sent_bytes).to_string(),
        ByteSize(entry.received_bytes).to_string(),
        entry.error.as_deref().unwrap_or(state).to_owned(),
    ]
}

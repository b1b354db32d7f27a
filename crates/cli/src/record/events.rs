//! `forkyard events`.

use std::io::{self, Write};

use clap::Args;
use forkyard_wire::{Event, EventQuery, defuse};
use reqwest::Method;
use serde_json::json;

use crate::client::{Client, RETRY_INTERVAL};
use crate::parse::name;
use crate::reporter::Reporter;
use crate::table::{table, time};

#[derive(Debug, Args)]
pub struct EventsArgs {
    /// Only those of this sandbox
    #[arg(value_parser = name)]
    sandbox: Option<String>,
    /// Only those of this type, such as command.ended. Can be repeated
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// All those after the event with this id. 0 gives all that are kept
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
    /// How many of the newest events to show
    #[arg(long, value_name = "N", default_value = "50", conflicts_with_all = ["after", "follow"])]
    limit: usize,
    /// Print new events as they come, one on each line, and carry on across a restart of the server
    #[arg(short, long)]
    follow: bool,
}

impl EventsArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let types = Some(self.types.join(",")).filter(|types| !types.is_empty());
        let query = EventQuery { sandbox: self.sandbox, types, after: self.after };
        if self.follow {
            return follow(client, query, reporter).await;
        }
        let request = || client.extension(Method::GET, &["events"]).query(&query);
        let count = if self.after.is_some() { usize::MAX } else { self.limit };
        let events: Vec<Event> = client.latest(request, "events", count).await?;
        let text = table(["ID", "TIME", "TYPE", "SANDBOX", "DETAILS"], events.iter().map(row));
        reporter.result(&json!({ "events": events }), text)
    }
}

async fn follow(client: &Client, mut query: EventQuery, reporter: Reporter) -> anyhow::Result<()> {
    loop {
        let request = client.extension(Method::GET, &["events", "stream"]).query(&query);
        let mut response = client.open_with_retry(request).await?;
        let mut unread = Vec::new();
        while let Ok(Some(chunk)) = response.chunk().await {
            unread.extend(chunk);
            // Only whole messages count, or a cut between an id and its data would skip an event.
            let Some(end) = unread.windows(2).rposition(|pair| pair == b"\n\n") else { continue };
            for line in String::from_utf8(unread.drain(..end + 2).collect())?.lines() {
                match line.split_once(": ") {
                    Some(("id", id)) => query.after = Some(id.parse()?),
                    Some(("data", json)) if reporter.json => writeln!(io::stdout(), "{json}")?,
                    Some(("data", json)) => {
                        let [id, time, kind, sandbox, details] = row(&serde_json::from_str(json)?);
                        let line = format!("{id}  {time}  {kind:16}  {sandbox}  {details}");
                        writeln!(io::stdout(), "{}", defuse(line.trim_end()))?;
                    }
                    _ => {}
                }
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

fn row(event: &Event) -> [String; 5] {
    let command = event.command_id.as_ref().map(ToString::to_string);
    let snapshot = event.snapshot_id.as_ref().map(ToString::to_string);
    let session = event.session_id.as_ref().map(ToString::to_string);
    let data = json!(event.data);
    let fields = data.as_object().into_iter().flatten();
    let fields = fields.map(|(name, value)| format!("{name}={}", value.to_string().trim_matches('"')));
    let details: Vec<_> = command.or(snapshot).or(session).into_iter().chain(fields).collect();
    let sandbox = event.sandbox.clone().unwrap_or_default();
    [event.id.to_string(), time(event.at), event.kind.to_string(), sandbox, details.join(" ")]
}

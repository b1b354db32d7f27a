//! `forkyard audit`.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use forkyard_wire::{AuditEntry, AuditOutcome, AuditQuery};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use reqwest::Method;
use serde_json::json;

use crate::client::Client;
use crate::parse::{milliseconds, word};
use crate::reporter::Reporter;
use crate::table::{table, time};

/// A fork can make hundreds.
const OBJECTS_SHOWN: usize = 4;

#[derive(Debug, Args)]
pub struct AuditArgs {
    /// Only what this key did, by its id or name, or this OIDC subject
    #[arg(long)]
    actor: Option<String>,
    /// Only this action, such as file.read, or all of a kind, such as file
    #[arg(long)]
    action: Option<String>,
    /// Only what concerns this name or id, such as web or sandbox:web
    #[arg(long)]
    object: Option<String>,
    /// succeeded, denied, failed or interrupted
    #[arg(long, value_parser = word::<AuditOutcome>)]
    outcome: Option<AuditOutcome>,
    /// From this long ago, such as 2h, or from this time, such as 2026-03-01 or 2026-03-01T12:00+01:00
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<u64>,
    /// Up to this time, written in the same way
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<u64>,
    /// How many of the newest entries to show
    #[arg(long, value_name = "N", default_value = "50")]
    limit: usize,
    /// Print every entry instead, as JSON Lines
    #[arg(long, conflicts_with = "limit")]
    export: bool,
}

impl AuditArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let Self { actor, action, object, outcome, since, until, limit, export } = self;
        let query = AuditQuery { actor, action, object, outcome, since, until };
        let get = |path: &[&str]| client.request(Method::GET, path).query(&query);
        if export {
            let mut response = client.open(get(&["forkyard", "v1", "audit", "export"])).await?;
            while let Some(chunk) = response.chunk().await.context("the export broke off")? {
                io::stdout().write_all(&chunk)?;
            }
            return Ok(());
        }
        let entries: Vec<AuditEntry> =
            client.latest(|| get(&["forkyard", "v1", "audit"]), "entries", limit).await?;
        let text = table(["TIME", "ACTOR", "ACTION", "OUTCOME", "OBJECTS"], entries.iter().map(row));
        reporter.result(&json!({ "entries": entries }), text)
    }
}

fn row(entry: &AuditEntry) -> [String; 5] {
    let actor = match (&entry.actor, entry.address) {
        (Some(actor), _) => actor.name.clone(),
        (None, Some(address)) => format!("({address})"),
        (None, None) => String::new(),
    };
    let code = entry.code.as_ref().filter(|_| entry.outcome == AuditOutcome::Failed);
    let outcome = code.map_or_else(|| entry.outcome.to_string(), |code| format!("failed: {code}"));
    let mut objects: Vec<_> = entry.objects.iter().take(OBJECTS_SHOWN).cloned().collect();
    if entry.objects.len() > OBJECTS_SHOWN {
        objects.push(format!("and {} more", entry.objects.len() - OBJECTS_SHOWN));
    }
    objects.extend(entry.count.map(|count| format!("{count} requests")));
    [time(entry.at), actor, entry.action.clone(), outcome, objects.join(" ")]
}

/// A time without an offset is in UTC, as those in the table are.
fn moment(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let (time, ago) = match text.parse::<Timestamp>().ok().or_else(in_utc) {
        Some(time) => (time, 0),
        None => (
            Timestamp::now(),
            milliseconds(text).or(Err("write a duration such as 2h, or a time such as 2026-03-01"))?,
        ),
    };
    Ok(u64::try_from(time.as_millisecond()).unwrap_or(0).saturating_sub(ago))
}

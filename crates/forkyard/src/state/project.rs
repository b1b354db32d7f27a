//! `forkyard project`.

use clap::Subcommand;
use forkyard_wire::{Project, ProjectReply};
use jiff::{SignedDuration, Span, SpanRelativeTo};
use reqwest::Method;
use serde_json::json;

use super::call;
use crate::client::Client;
use crate::report::Report;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the project and its settings
    Show,
    /// Change the project's settings
    Set {
        /// How long commands' output stays after their session ends, such as 0, 90m or 7d
        #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
        log_retention: u64,
    },
}

impl Command {
    pub async fn run(self, client: &Client, report: Report) -> anyhow::Result<()> {
        let (method, body) = match self {
            Self::Show => (Method::GET, None),
            Self::Set { log_retention } => (Method::PATCH, Some(json!({ "logRetention": log_retention }))),
        };
        let reply: ProjectReply = call(client, method, &["project"], body).await?;
        let Project { id, name, team_id, log_retention } = &reply.project;
        let retention = SignedDuration::from_millis(log_retention.cast_signed());
        let text =
            format!("Project        {name} ({id})\nTeam           {team_id}\nLog retention  {retention:#}");
        report.result(&reply, text)
    }
}

fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_lowercase();
    // Zero alone needs no unit.
    let span = if text == "0" { Ok(Span::new()) } else { text.parse() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let milliseconds = duration.ok().and_then(|duration| u64::try_from(duration.as_millis()).ok());
    milliseconds.ok_or("write 0, or a duration such as 90m, 24h or 7d")
}

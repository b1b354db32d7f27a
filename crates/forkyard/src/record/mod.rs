//! The commands that read what happened, or have it sent elsewhere.

mod audit;
mod events;
mod webhook;

use clap::Subcommand;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::Client;
use crate::report::{Report, reader_left};

const PAGE_SIZE: usize = 100;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show or export who did what to which object
    Audit(audit::Command),
    /// List or follow what happens to the project's sandboxes
    Events(events::Command),
    /// Have events sent to a URL, and see how their deliveries went
    #[command(subcommand)]
    Webhook(webhook::Command),
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, report: Report) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        let outcome = match self {
            Self::Audit(command) => command.run(&client, report).await,
            Self::Events(command) => command.run(&client, report).await,
            Self::Webhook(command) => command.run(&client, report).await,
        };
        outcome.or_else(|error| if reader_left(&error) { Ok(()) } else { Err(error) })
    }
}

/// The newest `count` of the items in `field` of a list, oldest first.
async fn latest<T: DeserializeOwned>(
    client: &Client,
    request: impl Fn() -> reqwest::RequestBuilder,
    field: &str,
    count: usize,
) -> anyhow::Result<Vec<T>> {
    let (mut items, mut cursor) = (Vec::new(), None::<String>);
    while items.len() < count {
        let limit = (count - items.len()).min(PAGE_SIZE).to_string();
        let query = [("sortOrder", Some("desc")), ("limit", Some(&limit)), ("cursor", cursor.as_deref())];
        let mut page: Value = client.send_patiently(request().query(&query)).await?;
        items.extend(serde_json::from_value::<Vec<T>>(page[field].take())?);
        cursor = page["pagination"]["next"].as_str().map(str::to_owned);
        if cursor.is_none() {
            break;
        }
    }
    items.reverse();
    Ok(items)
}

//! The commands that read what happened, or have it sent elsewhere.

mod audit;
mod events;
mod webhook;

use clap::Subcommand;

use crate::client::Client;
use crate::reporter::{Reporter, is_broken_pipe};

#[derive(Debug, Subcommand)]
pub enum RecordCommand {
    /// Show or export who did what to which object
    Audit(audit::AuditArgs),
    /// List or follow what happens to the project's sandboxes
    Events(events::EventsArgs),
    /// Have events sent to a URL, and see how their deliveries went
    #[command(subcommand)]
    Webhook(webhook::WebhookCommand),
}

impl RecordCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        let outcome = match self {
            Self::Audit(command) => command.run(&client, reporter).await,
            Self::Events(command) => command.run(&client, reporter).await,
            Self::Webhook(command) => command.run(&client, reporter).await,
        };
        outcome.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
    }
}

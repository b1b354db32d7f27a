//! `forkyard webhook`.

use clap::Subcommand;
use forkyard_wire::{
    Delivery, DeliveryQuery, DeliveryState, EventType, NewWebhookReply, Webhook, WebhookId, WebhookList,
    WebhookReply, WebhookRequest,
};
use reqwest::Method;
use serde_json::json;

use crate::client::Client;
use crate::parse::word;
use crate::reporter::{Reporter, notice};
use crate::table::{table, time};

#[derive(Debug, Subcommand)]
pub enum WebhookCommand {
    /// Have new events sent to a URL, and print the secret that signs them. It cannot be shown again
    Create {
        url: String,
        /// Only those of this type, such as session.stopped. Can be repeated
        #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = word::<EventType>)]
        types: Option<Vec<EventType>>,
    },
    /// List the project's webhooks
    #[command(visible_alias = "ls")]
    List,
    /// Show how a webhook's latest deliveries went
    Deliveries {
        #[arg(value_parser = webhook_id)]
        id: WebhookId,
        /// delivered, retrying or failed
        #[arg(long, value_parser = word::<DeliveryState>)]
        state: Option<DeliveryState>,
        /// How many to show
        #[arg(long, value_name = "N", default_value = "50")]
        limit: usize,
    },
    /// Delete a webhook
    #[command(visible_alias = "delete")]
    Rm {
        #[arg(value_parser = webhook_id)]
        id: WebhookId,
    },
}

impl WebhookCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let request =
            |method, path: &[&str]| client.request(method, &[&["forkyard", "v1", "webhooks"], path].concat());
        match self {
            Self::Create { url, types } => {
                let body = WebhookRequest { url, types };
                let reply: NewWebhookReply = client.send(request(Method::POST, &[]).json(&body)).await?;
                if !reporter.json {
                    notice("note", format_args!("made {}; its secret is shown only now", reply.webhook.id));
                }
                reporter.result(&reply, &reply.secret)
            }
            Self::List => {
                let reply: WebhookList = client.send(request(Method::GET, &[])).await?;
                reporter.result(
                    &reply,
                    table(["ID", "URL", "TYPES", "CREATED", "DISABLED"], reply.webhooks.iter().map(row)),
                )
            }
            Self::Deliveries { id, state, limit } => {
                let list =
                    || request(Method::GET, &[id.as_ref(), "deliveries"]).query(&DeliveryQuery { state });
                let deliveries: Vec<Delivery> = client.latest(list, "deliveries", limit).await?;
                let headings = ["EVENT", "TYPE", "STATE", "ATTEMPTS", "LAST", "NEXT", "ANSWER"];
                reporter.result(
                    &json!({ "deliveries": deliveries }),
                    table(headings, deliveries.iter().map(delivery_row)),
                )
            }
            Self::Rm { id } => {
                let reply: WebhookReply = client.send(request(Method::DELETE, &[id.as_ref()])).await?;
                reporter.result(&reply, format_args!("The webhook {id} is deleted."))
            }
        }
    }
}

fn row(webhook: &Webhook) -> [String; 5] {
    let types: Vec<_> = webhook.types.iter().flatten().map(EventType::to_string).collect();
    let types = if types.is_empty() { "all".to_owned() } else { types.join(", ") };
    [
        webhook.id.to_string(),
        webhook.url.clone(),
        types,
        time(webhook.created_at),
        webhook.disabled_at.map(time).unwrap_or_default(),
    ]
}

fn delivery_row(delivery: &Delivery) -> [String; 7] {
    [
        delivery.event.id.to_string(),
        delivery.event.kind.to_string(),
        delivery.state.to_string(),
        delivery.attempts.to_string(),
        time(delivery.last_attempt_at),
        delivery.next_attempt_at.map(time).unwrap_or_default(),
        delivery
            .status
            .map(|status| status.to_string())
            .or_else(|| delivery.error.clone())
            .unwrap_or_default(),
    ]
}

fn webhook_id(text: &str) -> Result<WebhookId, &'static str> {
    text.trim()
        .parse()
        .or(Err("give a webhook's id, which starts with hook_; `forkyard webhook list` shows them"))
}

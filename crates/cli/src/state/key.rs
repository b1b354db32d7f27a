//! `forkyard key`.

use clap::Subcommand;
use forkyard_wire::{Key, KeyId, KeyReply, KeyRequest, NewKeyReply, Role};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;

use super::project::ProjectSelector;
use crate::client::Client;
use crate::parse::{milliseconds, name, word};
use crate::reporter::Reporter;
use crate::table::{table, time};

#[derive(Debug, Subcommand)]
pub enum KeyCommand {
    /// Make a key and print it. It cannot be shown again
    Create {
        /// What the key is for, such as ci
        #[arg(value_parser = name)]
        name: String,
        /// read, run, admin, owner or operator
        #[arg(long, default_value = "run", value_parser = word::<Role>)]
        role: Role,
        /// How long it works, such as 12h or 90d. By default as long as the key that makes it
        #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
        lifetime: Option<u64>,
        #[command(flatten)]
        selector: ProjectSelector,
    },
    /// List the keys that this key manages
    List,
    /// Revoke a key at once, cutting the requests that are under way with it
    Revoke {
        #[arg(value_parser = key_id)]
        id: KeyId,
    },
}

impl KeyCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Create {
                name,
                role,
                lifetime,
                selector: ProjectSelector { team, project, environment },
            } => {
                let request = KeyRequest { name, role, team, project, environment, lifetime };
                let reply: NewKeyReply = client.call(Method::POST, &["keys"], Some(json!(request))).await?;
                reporter.result(&reply, &reply.token)
            }
            Self::List => {
                let request = client.extension(Method::GET, &["keys"]);
                let keys: Vec<Key> = client.list(request, "keys").await?;
                let headings = ["ID", "NAME", "ROLE", "PROJECT", "ENVIRONMENT", "STATUS", "MADE BY"];
                reporter.result(&json!({ "keys": keys }), table(headings, keys.iter().map(row)))
            }
            Self::Revoke { id } => {
                let reply: KeyReply = client.call(Method::DELETE, &["keys", id.as_ref()], None).await?;
                reporter.result(&reply, format_args!("Revoked {} ({id}).", reply.key.name))
            }
        }
    }
}

fn row(key: &Key) -> [String; 7] {
    let status = match (key.revoked_at, key.expires_at) {
        (Some(_), _) => "revoked".to_owned(),
        (None, Some(expiry)) if expiry.cast_signed() <= Timestamp::now().as_millisecond() => {
            "expired".to_owned()
        }
        (None, Some(expiry)) => format!("until {}", time(expiry)),
        (None, None) => "valid".to_owned(),
    };
    [
        key.id.to_string(),
        key.name.clone(),
        key.role.to_string(),
        format!("{}/{}", key.team_name, key.project_name),
        key.environment.to_string(),
        status,
        key.created_by.clone().unwrap_or_else(|| "root".to_owned()),
    ]
}

fn key_id(text: &str) -> Result<KeyId, &'static str> {
    text.trim().parse().or(Err("give a key's id, which starts with key_; `forkyard key list` shows them"))
}

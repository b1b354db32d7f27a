//! `forkyard secret`.

use std::io::{self, IsTerminal};

use anyhow::{Context, ensure};
use clap::Subcommand;
use forkyard_wire::{SecretList, SecretReply, SecretRequest};
use reqwest::Method;

use crate::client::Client;
use crate::report::Report;
use crate::state::table::{table, time};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Add or replace a secret. The header's whole value is read from standard input
    Set {
        name: String,
        /// A host that gets the header, such as api.example.com or *.example.com. Can be repeated
        #[arg(long, required = true, value_name = "DOMAIN", value_delimiter = ',')]
        host: Vec<String>,
        /// The header's name
        #[arg(long, value_name = "NAME", default_value = "Authorization")]
        header: String,
    },
    /// List the project's secrets, without their values
    #[command(visible_alias = "ls")]
    List,
    /// Delete a secret
    #[command(visible_alias = "delete")]
    Rm { name: String },
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, report: Report) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        let about = |method, name: &str| client.request(method, &["forkyard", "v1", "secrets", name]);
        match self {
            Self::Set { name, host, header } => {
                let value = read_piped("value", r#"echo "Bearer $TOKEN" | forkyard secret set ..."#)?;
                let body = SecretRequest { hosts: host, headers: [(header, value)].into() };
                let reply: SecretReply = client.send(about(Method::PUT, &name).json(&body)).await?;
                report.result(
                    &reply,
                    format_args!("The secret {name} is set for {}.", reply.secret.hosts.join(", ")),
                )
            }
            Self::List => {
                let reply: SecretList =
                    client.send(client.request(Method::GET, &["forkyard", "v1", "secrets"])).await?;
                let rows = reply.secrets.iter().map(|secret| {
                    [
                        secret.name.clone(),
                        secret.hosts.join(", "),
                        secret.header_names.join(", "),
                        time(secret.updated_at),
                    ]
                });
                report.result(&reply, table(["NAME", "HOSTS", "HEADERS", "UPDATED"], rows))
            }
            Self::Rm { name } => {
                let reply: SecretReply = client.send(about(Method::DELETE, &name)).await?;
                report.result(&reply, format_args!("The secret {name} is deleted."))
            }
        }
    }
}

/// An argument would show in the list of processes, and typing would show on the screen.
pub fn read_piped(what: &str, example: &str) -> anyhow::Result<String> {
    let how = format!("pipe the {what} in, as in: {example}");
    ensure!(!io::stdin().is_terminal(), how);
    let text = io::read_to_string(io::stdin()).with_context(|| format!("could not read the {what}"))?;
    let value = text.trim_start_matches('\u{feff}').trim();
    ensure!(!value.is_empty(), "the {what} is empty; {how}");
    Ok(value.to_owned())
}

//! `forkyard secret`.

use clap::Subcommand;
use forkyard_wire::{SecretList, SecretReply, SecretRequest};
use reqwest::Method;

use crate::client::Client;
use crate::input::read_piped;
use crate::reporter::Reporter;
use crate::table::{table, time};

#[derive(Debug, Subcommand)]
pub enum SecretCommand {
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

impl SecretCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        let about = |method, name: &str| client.extension(method, &["secrets", name]);
        match self {
            Self::Set { name, host, header } => {
                let value = read_piped("value", r#"echo "Bearer $TOKEN" | forkyard secret set ..."#)?;
                let body = SecretRequest { hosts: host, headers: [(header, value)].into() };
                let reply: SecretReply = client.send(about(Method::PUT, &name).json(&body)).await?;
                reporter.result(
                    &reply,
                    format_args!("The secret {name} is set for {}.", reply.secret.hosts.join(", ")),
                )
            }
            Self::List => {
                let reply: SecretList = client.send(client.extension(Method::GET, &["secrets"])).await?;
                let rows = reply.secrets.iter().map(|secret| {
                    [
                        secret.name.clone(),
                        secret.hosts.join(", "),
                        secret.header_names.join(", "),
                        time(secret.updated_at),
                    ]
                });
                reporter.result(&reply, table(["NAME", "HOSTS", "HEADERS", "UPDATED"], rows))
            }
            Self::Rm { name } => {
                let reply: SecretReply = client.send(about(Method::DELETE, &name)).await?;
                reporter.result(&reply, format_args!("The secret {name} is deleted."))
            }
        }
    }
}

//! `forkyard team`.

use clap::Subcommand;
use forkyard_wire::{TeamList, TeamReply};
use reqwest::Method;
use serde_json::json;

use crate::client::Client;
use crate::reporter::Reporter;
use crate::table::table;

#[derive(Debug, Subcommand)]
pub enum TeamCommand {
    /// Make a team (as the operator)
    Create { name: String },
    /// List the key's team or, for the operator, every team
    List,
}

impl TeamCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Create { name } => {
                let reply: TeamReply =
                    client.call(Method::POST, &["teams"], Some(json!({ "name": name }))).await?;
                let name = &reply.team.name;
                let next = format!("forkyard project create NAME --team {name}");
                reporter
                    .result(&reply, format_args!("Made the team {name}. Give it a project with `{next}`."))
            }
            Self::List => {
                let reply: TeamList = client.call(Method::GET, &["teams"], None).await?;
                let rows = reply.teams.iter().map(|team| [team.name.clone(), team.id.to_string()]);
                reporter.result(&reply, table(["TEAM", "ID"], rows))
            }
        }
    }
}

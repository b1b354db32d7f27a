//! `forkyard team`.

use clap::Subcommand;
use forkyard_wire::{TeamList, TeamReply};
use reqwest::Method;
use serde_json::json;

use super::{call, table};
use crate::client::Client;
use crate::report::Report;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make a team (as the operator)
    Create { name: String },
    /// List the key's team or, for the operator, every team
    List,
}

impl Command {
    pub async fn run(self, client: &Client, report: Report) -> anyhow::Result<()> {
        match self {
            Self::Create { name } => {
                let reply: TeamReply =
                    call(client, Method::POST, &["teams"], Some(json!({ "name": name }))).await?;
                let name = &reply.team.name;
                let next = format!("forkyard project create NAME --team {name}");
                report.result(&reply, format_args!("Made the team {name}. Give it a project with `{next}`."))
            }
            Self::List => {
                let reply: TeamList = call(client, Method::GET, &["teams"], None).await?;
                let rows = reply.teams.iter().map(|team| [team.name.clone(), team.id.to_string()]);
                report.result(&reply, table(["TEAM", "ID"], rows))
            }
        }
    }
}

//! `forkyard template`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use forkyard_wire::{Code, SnapshotId, Template, TemplateList, TemplateReply};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, advise};
use crate::input::read_json;
use crate::parse::{name, snapshot_id};
use crate::reporter::{Reporter, progress};
use crate::table::{table, time};

const EXAMPLE: &str = r#"{"steps": [{"command": "npm", "args": ["install", "ms"]}]}"#;

#[derive(Debug, Subcommand)]
pub enum TemplateCommand {
    /// Build a template from a recipe, unless it was already built from the same one
    Build {
        #[arg(value_parser = name)]
        name: String,
        /// JSON with `steps`, and optionally the `sandbox` that they run in
        file: PathBuf,
        /// Keep its processes and services running in the template, under gvisor. All that start from it repeat the same random numbers until they seed them anew
        #[arg(long)]
        memory: bool,
    },
    /// Name a snapshot, which then does not expire
    Set {
        #[arg(value_parser = name)]
        name: String,
        #[arg(value_parser = snapshot_id)]
        snapshot: SnapshotId,
    },
    /// List the templates
    #[command(visible_alias = "ls")]
    List,
    /// Delete a template. Sandboxes made from it keep working
    #[command(visible_alias = "rm")]
    Delete {
        #[arg(value_parser = name)]
        name: String,
    },
}

impl TemplateCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Build { name, file, memory } => {
                let mut recipe = read_recipe(&file)
                    .with_context(|| format!("could not use the recipe {}", file.display()))?;
                if memory {
                    recipe["__memory"] = json!(true);
                }
                let spinner = progress("Building {msg}").with_message(name.clone());
                let reply = client.call(Method::PUT, &["templates", &name], Some(recipe)).await;
                spinner.finish_and_clear();
                let reply: TemplateReply = reply?;
                let outcome = if reply.built == Some(true) { "Built" } else { "Already built:" };
                reporter.result(&reply, format_args!("{outcome} {name} ({}).", reply.template.snapshot_id))
            }
            Self::Set { name, snapshot } => {
                let body = json!({ "snapshotId": snapshot });
                let reply: TemplateReply =
                    client.call(Method::PUT, &["templates", &name], Some(body)).await?;
                reporter.result(&reply, format_args!("{name} is now {snapshot}."))
            }
            Self::List => {
                let list: TemplateList = client.call(Method::GET, &["templates"], None).await?;
                let text = table(["NAME", "SNAPSHOT", "CREATED"], list.templates.iter().map(row));
                let none = "There are no templates. `forkyard template build NAME FILE` makes one.";
                reporter.result(&list, if list.templates.is_empty() { none } else { &text })
            }
            Self::Delete { name } => {
                let reply: TemplateReply = client
                    .call(Method::DELETE, &["templates", &name], None)
                    .await
                    .map_err(advise(Code::NotFound, "`forkyard template list` shows them."))?;
                reporter.result(&reply, format_args!("Deleted the template {name}."))
            }
        }
    }
}

/// The server checks the steps.
fn read_recipe(file: &Path) -> anyhow::Result<Value> {
    let recipe = read_json(file)?;
    ensure!(recipe["steps"].is_array(), "it has no list of `steps`; write it like {EXAMPLE}");
    Ok(recipe)
}

fn row(template: &Template) -> [String; 3] {
    [template.name.clone(), template.snapshot_id.to_string(), time(template.created_at)]
}

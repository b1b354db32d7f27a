//! `forkyard explain`.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use forkyard_wire::{BundleQuery, Code, CommandId, ExplainQuery, Explanation};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{Client, code_of};
use crate::parse;
use crate::reporter::Reporter;

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// The sandbox
    name: String,
    /// One of its commands [default: the last thing that went wrong]
    #[arg(value_parser = |text: &str| text.trim().parse::<CommandId>())]
    command_id: Option<CommandId>,
    /// Also write a report to share, as JSON. It has no keys, variables, arguments, output or files
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Add these to the bundle, although they may hold secrets
    #[arg(long, requires = "bundle", value_delimiter = ',', ignore_case = true)]
    include: Vec<BundlePart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum BundlePart {
    /// The command's program, arguments and directory
    Arguments,
    /// The last 64 KiB of its output
    Output,
}

impl ExplainArgs {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let explanation = self.explain(&Client::from_environment()?).await.map_err(classify)?;
        reporter.result(&explanation, &explanation)
    }

    async fn explain(self, client: &Client) -> anyhow::Result<Explanation> {
        let name = parse::name(&self.name)?;
        let query = ExplainQuery { command_id: self.command_id };
        let route = ["forkyard", "v1", "sandboxes", &name, "explanation", "bundle"];
        let Some(file) = self.bundle else {
            return client.send(client.request(Method::GET, &route[..5]).query(&query)).await;
        };
        let has = |extra| self.include.contains(&extra);
        let wanted = BundleQuery { arguments: has(BundlePart::Arguments), output: has(BundlePart::Output) };
        let bundle: Value =
            client.send(client.request(Method::GET, &route).query(&query).query(&wanted)).await?;
        fs::write(&file, format!("{bundle:#}\n"))
            .with_context(|| format!("could not write {}", file.display()))?;
        eprintln!("Wrote {}. Read it before you share it.", file.display());
        Ok(Explanation::deserialize(&bundle["explanation"])?)
    }
}

/// A key that cannot see the sandbox leaves no trace in it, so that class of failure is told here.
fn classify(error: anyhow::Error) -> anyhow::Error {
    match code_of(&error) {
        Some(Code::Unauthorized | Code::Forbidden) => {
            error.context("auth or scope: set FORKYARD_TOKEN to a valid key of the sandbox's project")
        }
        _ => error,
    }
}

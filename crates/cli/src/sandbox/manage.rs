//! `forkyard create`, `ls`, `pause`, `resume`, `stop` and `rm`.

use clap::{Args, ValueEnum};
use forkyard_wire::{Code, Sandbox, SandboxReply, StopReply};
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::spec::{SpecArgs, tag};
use crate::client::{Client, HELD, advise};
use crate::handle::{SandboxHandle, UNKNOWN_SANDBOX, get_sandbox};
use crate::parse::name;
use crate::reporter::{Reporter, notice};
use crate::table::{table, time};

#[derive(Debug, Args)]
pub struct CreateArgs {
    /// The same as --name
    #[arg(value_name = "NAME", value_parser = name, conflicts_with = "name")]
    named: Option<String>,
    /// Drop its files when it stops, which by default is after 5 minutes
    #[arg(long)]
    non_persistent: bool,
    #[command(flatten)]
    spec: SpecArgs,
}

impl CreateArgs {
    pub async fn run(mut self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        self.spec.name = self.spec.name.or(self.named);
        let reply = self.spec.create(client, !self.non_persistent).await?;
        announce_ports(&reply);
        reporter.result(&reply, &reply.sandbox.name)
    }
}

pub fn announce_ports(reply: &SandboxReply) {
    for route in &reply.routes {
        notice(&format!("port {}", route.port), &route.url);
    }
}

#[derive(Debug, Args)]
pub struct ListArgs {
    /// Only those in this state
    #[arg(long, ignore_case = true)]
    status: Option<StatusFilter>,
    /// Only those with this tag
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
    /// Print only their names
    #[arg(short, long)]
    quiet: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum StatusFilter {
    Running,
    Stopping,
    Stopped,
}

impl ListArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let request = client.request(Method::GET, &["v2", "sandboxes"]).query(&[("status", self.status)]);
        let mut sandboxes: Vec<Sandbox> = client.list(request, "sandboxes").await?;
        // The route takes one tag at most, and none with a colon in its key.
        sandboxes.retain(|sandbox| {
            self.tag
                .iter()
                .all(|(key, value)| sandbox.tags.as_ref().and_then(|tags| tags.get(key)) == Some(value))
        });
        let text = match (self.quiet, sandboxes.is_empty()) {
            (true, true) if !reporter.json => return Ok(()),
            (true, _) => sandboxes.iter().map(|sandbox| sandbox.name.as_str()).collect::<Vec<_>>().join("\n"),
            (false, true) if self.status.is_some() || !self.tag.is_empty() => {
                "No sandbox matches.".to_owned()
            }
            (false, true) => "There are no sandboxes. `forkyard create` makes one.".to_owned(),
            (false, false) => table(
                ["NAME", "STATUS", "VCPUS", "IMAGE", "CREATED", "STOPS", "TAGS"],
                sandboxes.iter().map(row),
            ),
        };
        reporter.result(&json!({ "sandboxes": sandboxes }), text)
    }
}

fn row(sandbox: &Sandbox) -> [String; 7] {
    let image = sandbox.runtime.as_deref().or(sandbox.image.as_deref()).unwrap_or_default();
    let tags: Vec<_> = sandbox.tags.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
    [
        sandbox.name.clone(),
        sandbox.condition().to_owned(),
        sandbox.vcpus.to_string(),
        image.split_once('@').map_or(image, |(name, _digest)| name).to_owned(),
        time(sandbox.created_at),
        sandbox.expires_at.map_or("-".to_owned(), time),
        tags.join(", "),
    ]
}

#[derive(Debug, Args)]
pub struct StopArgs {
    #[arg(value_name = "NAME", required = true, value_parser = name)]
    names: Vec<String>,
    /// Keep their processes too, under gvisor, to carry on at the next resume
    #[arg(long)]
    memory: bool,
}

impl StopArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> u8 {
        each(&self.names, reporter, async |name| {
            let request = SandboxHandle::find(client, name)
                .await?
                .post(&["stop"])
                .json(&json!({ "__memory": self.memory }));
            let reply: StopReply = client.send_with_retry(request).await?;
            reporter.result(&reply, format_args!("Stopped {name}."))
        })
        .await
    }
}

#[derive(Debug, Args)]
pub struct PauseArgs {
    #[arg(value_name = "NAME", required = true, value_parser = name)]
    names: Vec<String>,
}

impl PauseArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> u8 {
        each(&self.names, reporter, async |name| {
            let request = client.extension(Method::POST, &["sandboxes", name, "pause"]);
            let reply: SandboxReply =
                client.send_with_retry(request).await.map_err(advise(Code::NotFound, UNKNOWN_SANDBOX))?;
            reporter.result(&reply, format_args!("Paused {name}."))
        })
        .await
    }
}

#[derive(Debug, Args)]
pub struct ResumeArgs {
    #[arg(value_name = "NAME", required = true, value_parser = name)]
    names: Vec<String>,
    /// Start from their files alone, though they were stopped with --memory
    #[arg(long)]
    no_memory: bool,
}

impl ResumeArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> u8 {
        each(&self.names, reporter, async |name| {
            let reply = get_sandbox(
                client,
                name,
                &[("resume", Some(true)), ("__memory", self.no_memory.then_some(false))],
            )
            .await?;
            announce_ports(&reply);
            reporter.result(&reply, format_args!("{name} is running."))
        })
        .await
    }
}

#[derive(Debug, Args)]
pub struct RemoveArgs {
    #[arg(value_name = "NAME", required = true, value_parser = name)]
    names: Vec<String>,
    /// Also delete their snapshots, but for those that something else needs
    #[arg(long)]
    snapshots: bool,
}

impl RemoveArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> u8 {
        each(&self.names, reporter, async |name| {
            let request = client.request(Method::DELETE, &["v2", "sandboxes", name]);
            let reply: SandboxReply = client
                .send(request.query(&[("deleteOrphanSnapshots", self.snapshots)]))
                .await
                .map_err(advise(Code::NotFound, UNKNOWN_SANDBOX))
                .map_err(advise(Code::Held, HELD))?;
            reporter.result(&reply, format_args!("Deleted {name}."))
        })
        .await
    }
}

/// Carries on after a failure, and gives the status to exit with.
async fn each(names: &[String], reporter: Reporter, act: impl AsyncFn(&str) -> anyhow::Result<()>) -> u8 {
    let mut status = 0;
    for name in names {
        if let Err(error) = act(name).await {
            reporter.failure(&error);
            status = 1;
        }
    }
    status
}

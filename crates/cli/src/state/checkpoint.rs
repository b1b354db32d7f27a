//! `forkyard fork`, `checkpoint`, `rollback`, `hold` and `release`.

use clap::Subcommand;
use forkyard_wire::{Code, ForksReply, SandboxReply, SandboxStatus, SnapshotId, SnapshotReply};
use reqwest::Method;
use serde_json::json;

use crate::client::{Client, HELD, advise};
use crate::parse::{name, snapshot_id};
use crate::reporter::Reporter;
use crate::target::SandboxOrSnapshot;

#[derive(Debug, Subcommand)]
pub enum CheckpointCommand {
    /// Start new sandboxes with the files of one, and print their names
    Fork {
        #[arg(value_name = "NAME", value_parser = name)]
        source: String,
        /// Fork a running sandbox's files as they are now, rather than its current snapshot
        #[arg(long)]
        live: bool,
        /// Take its running processes along, under gvisor. Forks repeat its random numbers until they seed them anew
        #[arg(long)]
        memory: bool,
        /// Start from the snapshot's files alone, though it has memory
        #[arg(long, conflicts_with = "memory")]
        no_memory: bool,
        /// Make this many, all from the same instant
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        count: Option<u16>,
        /// The fork's name. With --count they are NEW-1, NEW-2 and so on
        #[arg(long, value_name = "NEW", value_parser = name)]
        name: Option<String>,
    },
    /// Snapshot a running sandbox without stopping it, and print the snapshot's id
    Checkpoint {
        #[arg(value_parser = name)]
        name: String,
        /// Keep its processes too, under gvisor. All that start from it repeat the same random numbers until they seed them anew
        #[arg(long)]
        memory: bool,
    },
    /// Return a sandbox to a snapshot. If it is running, it is stopped and started again
    Rollback {
        #[arg(value_parser = name)]
        name: String,
        #[arg(value_parser = snapshot_id)]
        snapshot: SnapshotId,
        /// Start from the snapshot's files alone, though it has memory
        #[arg(long)]
        no_memory: bool,
    },
    /// Keep a sandbox or snapshot as it is, to be only read and forked. A running sandbox is stopped
    Hold {
        /// A sandbox's name, or a snapshot's id
        subject: SandboxOrSnapshot,
    },
    /// End a hold
    Release {
        /// A sandbox's name, or a snapshot's id
        subject: SandboxOrSnapshot,
    },
}

impl CheckpointCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Fork { source, live, memory, no_memory, count, name } => {
                let names = name.map(|name| match count {
                    Some(count) => (1..=count).map(|number| format!("{name}-{number}")).collect(),
                    None => vec![name],
                });
                let body = json!({ "live": live || memory, "__memory": (memory || no_memory).then_some(memory), "count": count, "names": names });
                let reply: ForksReply =
                    client.call(Method::POST, &["sandboxes", &source, "forks"], Some(body)).await?;
                if reply.forks.iter().any(|fork| fork.session.source_snapshot_id.is_none()) {
                    eprintln!(
                        "note: {source} has no snapshot, so none of its files were copied; --live copies a running disk"
                    );
                }
                let names: Vec<_> = reply.forks.iter().map(|fork| fork.sandbox.name.as_str()).collect();
                reporter.result(&reply, names.join("\n"))
            }
            Self::Checkpoint { name, memory } => {
                let stopped = format!("`forkyard snapshot list --sandbox {name}` shows what it has kept.");
                let reply: SnapshotReply = client
                    .call(
                        Method::POST,
                        &["sandboxes", &name, "checkpoints"],
                        Some(json!({ "__memory": memory })),
                    )
                    .await
                    .map_err(advise(Code::SandboxStopped, &stopped))?;
                reporter.result(&reply, &reply.snapshot.id)
            }
            Self::Rollback { name, snapshot, no_memory } => {
                roll_back(client, reporter, &name, &snapshot, no_memory).await
            }
            Self::Hold { subject } => {
                let text = format!("Holding {subject} until `forkyard release {subject}`.");
                set_hold(client, reporter, Method::PUT, &subject, &text).await
            }
            Self::Release { subject } => {
                set_hold(client, reporter, Method::DELETE, &subject, &format!("Released {subject}.")).await
            }
        }
    }
}

async fn roll_back(
    client: &Client,
    reporter: Reporter,
    name: &str,
    snapshot: &SnapshotId,
    no_memory: bool,
) -> anyhow::Result<()> {
    let body = json!({ "snapshotId": snapshot, "__memory": no_memory.then_some(false) });
    let reply: SandboxReply = client
        .call(Method::POST, &["sandboxes", name, "rollback"], Some(body))
        .await
        .map_err(advise(Code::Held, HELD))?;
    let verb = if reply.sandbox.status == SandboxStatus::Running { "is running" } else { "will resume" };
    reporter.result(&reply, format_args!("{name} {verb} from {snapshot}."))
}

async fn set_hold(
    client: &Client,
    reporter: Reporter,
    method: Method,
    subject: &SandboxOrSnapshot,
    text: &str,
) -> anyhow::Result<()> {
    let [kind, id] = subject.route();
    let reply: serde_json::Value = client.call(method, &[kind, id, "hold"], None).await?;
    reporter.result(&reply, text)
}

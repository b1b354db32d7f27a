//! `forkyard snapshot`.

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{Code, Snapshot, SnapshotId, SnapshotOrigin, SnapshotReply, SnapshotStatus};
use reqwest::Method;
use serde_json::json;

use crate::client::{Client, advise};
use crate::handle::SandboxHandle;
use crate::parse::{milliseconds, name, snapshot_id};
use crate::reporter::Reporter;
use crate::table::{table, time};

const HEADINGS: [&str; 6] = ["ID", "ORIGIN", "SIZE", "CREATED", "EXPIRES", "NOTES"];

#[derive(Debug, Subcommand)]
pub enum SnapshotCommand {
    /// Stop a sandbox, keep its files, and print the snapshot's id. `checkpoint` leaves it running
    Create {
        #[arg(value_parser = name)]
        name: String,
        /// How long it is kept after its last use, such as 7d; 0 for ever [default: 30d]
        #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
        expiration: Option<u64>,
    },
    /// List the snapshots that exist, newest first
    #[command(visible_alias = "ls")]
    List {
        /// Only those of this sandbox
        #[arg(long, value_name = "NAME", value_parser = name)]
        sandbox: Option<String>,
    },
    /// Show a snapshot
    Show {
        #[arg(value_parser = snapshot_id)]
        snapshot: SnapshotId,
    },
    /// Delete a snapshot. What was made from it keeps working
    #[command(visible_alias = "rm")]
    Delete {
        #[arg(value_parser = snapshot_id)]
        snapshot: SnapshotId,
    },
}

impl SnapshotCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Create { name, expiration } => {
                let request = SandboxHandle::find(client, &name).await?.post(&["snapshot"]);
                let stopped = format!("`forkyard snapshot list --sandbox {name}` shows what it has kept.");
                let reply: SnapshotReply = client
                    .send(request.json(&json!({ "expiration": expiration })))
                    .await
                    .map_err(advise(Code::SandboxStopped, &stopped))?;
                reporter.result(&reply, &reply.snapshot.id)
            }
            Self::List { sandbox } => {
                let request = client.request(Method::GET, &["v2", "sandboxes", "snapshots"]);
                let mut snapshots: Vec<Snapshot> =
                    client.list(request.query(&[("name", sandbox)]), "snapshots").await?;
                snapshots.retain(|snapshot| snapshot.status == SnapshotStatus::Created);
                let text = table(HEADINGS, snapshots.iter().map(row));
                let none = "There are no snapshots. `forkyard checkpoint NAME` takes one.";
                reporter.result(
                    &json!({ "snapshots": snapshots }),
                    if snapshots.is_empty() { none } else { &text },
                )
            }
            Self::Show { snapshot } => {
                let reply = one(client, Method::GET, &snapshot).await?;
                reporter.result(&reply, table(HEADINGS, [row(&reply.snapshot)].into_iter()))
            }
            Self::Delete { snapshot } => {
                let reply = one(client, Method::DELETE, &snapshot).await?;
                reporter.result(&reply, format_args!("Deleted {snapshot}."))
            }
        }
    }
}

async fn one(client: &Client, method: Method, id: &SnapshotId) -> anyhow::Result<SnapshotReply> {
    let request = client.request(method, &["v2", "sandboxes", "snapshots", id.as_ref()]);
    client.send(request).await.map_err(advise(Code::NotFound, "`forkyard snapshot list` shows them."))
}

fn row(snapshot: &Snapshot) -> [String; 6] {
    let origin = match snapshot.origin {
        SnapshotOrigin::Stop => "stop",
        SnapshotOrigin::Checkpoint => "checkpoint",
        SnapshotOrigin::Fork => "fork",
    };
    let notes = [
        ("deleted", Some(snapshot.status == SnapshotStatus::Deleted)),
        ("memory", Some(snapshot.memory_bytes.is_some())),
        ("held", snapshot.held),
        ("recovered", snapshot.recovered),
    ];
    let notes: Vec<_> = notes.into_iter().filter_map(|(note, applies)| applies?.then_some(note)).collect();
    [
        snapshot.id.to_string(),
        origin.to_owned(),
        ByteSize(snapshot.size_bytes + snapshot.memory_bytes.unwrap_or(0)).to_string(),
        time(snapshot.created_at),
        snapshot.expires_at.map_or("never".to_owned(), time),
        notes.join(", "),
    ]
}

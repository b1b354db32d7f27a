//! `forkyard snapshot`.

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{Snapshot, SnapshotList, SnapshotOrigin, SnapshotStatus};
use reqwest::Method;
use serde_json::json;

use super::name;
use super::table::{table, time};
use crate::client::Client;
use crate::report::Report;

const PAGE_SIZE: &str = "100";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the snapshots that exist, newest first
    #[command(visible_alias = "ls")]
    List {
        /// Only those of this sandbox
        #[arg(long, value_name = "NAME", value_parser = name)]
        sandbox: Option<String>,
    },
}

impl Command {
    pub async fn run(self, client: &Client, report: Report) -> anyhow::Result<()> {
        let Self::List { sandbox } = self;
        let snapshots = existing(client, sandbox.as_deref()).await?;
        let text = table(["ID", "ORIGIN", "SIZE", "CREATED", "EXPIRES", "NOTES"], snapshots.iter().map(row));
        let none = "There are no snapshots. `forkyard checkpoint NAME` takes one.";
        report.result(&json!({ "snapshots": snapshots }), if snapshots.is_empty() { none } else { &text })
    }
}

async fn existing(client: &Client, sandbox: Option<&str>) -> anyhow::Result<Vec<Snapshot>> {
    let (mut snapshots, mut cursor) = (Vec::new(), None);
    loop {
        let query = [("limit", Some(PAGE_SIZE)), ("name", sandbox), ("cursor", cursor.as_deref())];
        let request = client.request(Method::GET, &["v2", "sandboxes", "snapshots"]).query(&query);
        let page: SnapshotList = client.send(request).await?;
        snapshots
            .extend(page.snapshots.into_iter().filter(|snapshot| snapshot.status == SnapshotStatus::Created));
        cursor = page.pagination.next;
        if cursor.is_none() {
            return Ok(snapshots);
        }
    }
}

fn row(snapshot: &Snapshot) -> [String; 6] {
    let origin = match snapshot.origin {
        SnapshotOrigin::Stop => "stop",
        SnapshotOrigin::Checkpoint => "checkpoint",
        SnapshotOrigin::Fork => "fork",
    };
    let notes = [("held", snapshot.held), ("recovered", snapshot.recovered)];
    let notes: Vec<_> = notes.into_iter().filter_map(|(note, applies)| applies?.then_some(note)).collect();
    [
        snapshot.id.to_string(),
        origin.to_owned(),
        ByteSize(snapshot.size_bytes).to_string(),
        time(snapshot.created_at),
        snapshot.expires_at.map_or("never".to_owned(), time),
        notes.join(", "),
    ]
}

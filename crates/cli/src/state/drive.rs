//! `forkyard drive`.

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{Code, DRIVE_BLOCK_BYTES, Drive, DriveReply};
use reqwest::Method;
use serde_json::json;

use crate::client::{Client, advise};
use crate::parse::name;
use crate::reporter::Reporter;
use crate::table::{table, time};

const UNKNOWN: &str = "`forkyard drive list` shows them.";

#[derive(Debug, Subcommand)]
pub enum DriveCommand {
    /// Create a drive, unless it exists. `create --mount` puts it in a sandbox
    Create {
        #[arg(value_parser = name)]
        name: String,
        /// The most that it may hold, such as 10GiB [default: 1TiB]
        #[arg(long, value_parser = whole_blocks)]
        size: Option<u64>,
    },
    /// List the drives, newest first
    #[command(visible_alias = "ls")]
    List,
    /// Copy a drive to a new one
    Fork {
        #[arg(value_name = "NAME", value_parser = name)]
        source: String,
        #[arg(value_parser = name)]
        new: String,
    },
    /// Delete a drive with its files
    #[command(visible_alias = "rm")]
    Delete {
        #[arg(value_parser = name)]
        name: String,
    },
}

impl DriveCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let request = |method, path: &[&str]| client.request(method, &[&["v1", "drives"], path].concat());
        match self {
            Self::Create { name, size } => {
                let request = request(Method::POST, &[&name]).json(&json!({ "maxSizeBytes": size }));
                let reply: DriveReply = client.send_with_retry(request).await?;
                reporter.result(&reply, name)
            }
            Self::List => {
                let drives: Vec<Drive> = client.list(request(Method::GET, &[]), "drives").await?;
                let text = table(["NAME", "SIZE", "CREATED", "WRITER"], drives.iter().map(row));
                let none = "There are no drives. `forkyard drive create NAME` makes one.";
                reporter.result(&json!({ "drives": drives }), if drives.is_empty() { none } else { &text })
            }
            Self::Fork { source, new } => {
                let request = request(Method::POST, &[&source, "fork"]).json(&json!({ "name": new }));
                let reply: DriveReply =
                    client.send(request).await.map_err(advise(Code::NotFound, UNKNOWN))?;
                reporter.result(&reply, new)
            }
            Self::Delete { name } => {
                let reply: DriveReply = client
                    .send(request(Method::DELETE, &[&name]))
                    .await
                    .map_err(advise(Code::NotFound, UNKNOWN))
                    .map_err(advise(Code::DriveAttached, "`forkyard stop` frees it."))?;
                reporter.result(&reply, format_args!("Deleted the drive {name}."))
            }
        }
    }
}

fn whole_blocks(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>().ok();
    size.and_then(|size| size.0.checked_next_multiple_of(DRIVE_BLOCK_BYTES))
        .ok_or("write a size such as 10GiB")
}

fn row(drive: &Drive) -> [String; 4] {
    [
        drive.name.clone(),
        ByteSize(drive.max_size_bytes).to_string(),
        time(drive.created_at),
        drive.current_sandbox_name.clone().unwrap_or_default(),
    ]
}

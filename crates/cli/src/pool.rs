//! `forkyard pool`.

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{PoolReply, PoolStatus, SetAsideList, SetAsideReply, ShrinkReply, Space};
use reqwest::Method;

use crate::client::Client;
use crate::reporter::Reporter;

#[derive(Debug, Subcommand)]
pub enum PoolCommand {
    /// Show the size and the free space of the pools and of the host's disk
    Status,
    /// Return the pools' unused space to the host. Sandboxes keep running
    Shrink,
    /// List the volumes that start-up has set aside, because no record names them
    SetAside,
    /// Delete volumes that have been set aside
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

impl PoolCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        match self {
            Self::Status => {
                let request = client.extension(Method::GET, &["pool"]);
                let reply: PoolReply = client.send(request).await?;
                reporter.result(&reply, table(reply.pool))
            }
            Self::Shrink => {
                let request = client.extension(Method::POST, &["pool", "shrink"]);
                let reply: ShrinkReply = client.send(request).await?;
                let returned = ByteSize(reply.returned_bytes);
                reporter
                    .result(&reply, format_args!("Returned {returned} to the host.\n{}", table(reply.pool)))
            }
            Self::SetAside => {
                let request = client.extension(Method::GET, &["pool", "volumes"]);
                let reply: SetAsideList = client.send(request).await?;
                let rows = reply.volumes.iter().map(|volume| {
                    [volume.id.clone(), volume.kind.clone(), ByteSize(volume.size_bytes).to_string()]
                });
                reporter.result(&reply, crate::table::table(["ID", "KIND", "SIZE"], rows))
            }
            Self::Rm { ids } => {
                for id in &ids {
                    let request = client.extension(Method::DELETE, &["pool", "volumes", id]);
                    let reply: SetAsideReply = client.send(request).await?;
                    reporter.result(&reply, format_args!("Deleted {} {id}.", reply.volume.kind))?;
                }
                Ok(())
            }
        }
    }
}

fn table(status: PoolStatus) -> String {
    let row = |name: &str, size: &str, free: &str| format!("{name:6}  {size:>10}  {free:>10}");
    let text = |bytes| ByteSize(bytes).to_string();
    let space = |name, space: Space| row(name, &text(space.size_bytes), &text(space.free_bytes));
    let host = format!("{}  ({} reserved)", space("host", status.host), text(status.host_reserve_bytes));
    [row("", "SIZE", "FREE"), space("disks", status.disks), space("images", status.images), host].join("\n")
}

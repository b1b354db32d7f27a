//! `forkyard ps` and `forkyard usage`.

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{ProcessList, UsageHistory};
use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::client::Client;
use crate::handle::SandboxHandle;
use crate::parse::name;
use crate::reporter::Reporter;
use crate::table::{table, time};

#[derive(Debug, Subcommand)]
pub enum ActivityCommand {
    /// List a running sandbox's processes
    Ps {
        #[arg(value_parser = name)]
        sandbox: String,
    },
    /// Show the CPU, memory, disk and network use of a sandbox's latest session, over time
    Usage {
        #[arg(value_parser = name)]
        sandbox: String,
    },
}

impl ActivityCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Ps { sandbox } => {
                let list = of_session(&sandbox, "processes").await?;
                reporter.result(&list, processes(&list))
            }
            Self::Usage { sandbox } => {
                let history = of_session(&sandbox, "usage").await?;
                reporter.result(&history, usage(&history))
            }
        }
    }
}

async fn of_session<T: DeserializeOwned>(sandbox: &str, what: &str) -> anyhow::Result<T> {
    let client = Client::from_environment()?;
    let session = SandboxHandle::find(&client, sandbox).await?.session.id;
    client.call(Method::GET, &["sessions", session.as_ref(), what], None).await
}

fn processes(list: &ProcessList) -> String {
    let rows = list.processes.iter().map(|process| {
        [
            process.pid.to_string(),
            process.parent_pid.to_string(),
            process.user.clone(),
            process.state.to_string(),
            seconds(process.cpu_ms),
            ByteSize(process.memory_bytes).to_string(),
            process.command.clone(),
        ]
    });
    let rest = if list.truncated { "\nSmaller processes are left out." } else { "" };
    table(["PID", "PARENT", "USER", "STATE", "CPU", "MEMORY", "COMMAND"], rows) + rest
}

fn usage(history: &UsageHistory) -> String {
    let rows = history.samples.iter().map(|sample| {
        let sizes = [sample.memory_bytes, sample.disk_bytes, sample.ingress_bytes, sample.egress_bytes];
        let [memory, disk, received, sent] = sizes.map(|bytes| ByteSize(bytes).to_string());
        [time(sample.at), seconds(sample.cpu_ms), memory, disk, received, sent]
    });
    table(["TIME", "CPU", "MEMORY", "DISK", "RECEIVED", "SENT"], rows)
}

fn seconds(milliseconds: u64) -> String {
    format!("{}.{:02} s", milliseconds / 1000, milliseconds % 1000 / 10)
}

//! `forkyard ps` and `forkyard usage`.

use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{ProcessList, UsageHistory};
use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::client::Client;
use crate::report::Report;
use crate::sandbox::Machine;
use crate::state::table::{table, time};
use crate::state::{call, name};

#[derive(Debug, Subcommand)]
pub enum Command {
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

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, report: Report) -> anyhow::Result<()> {
        match self {
            Self::Ps { sandbox } => {
                let list = of_session(&sandbox, "processes").await?;
                report.result(&list, processes(&list))
            }
            Self::Usage { sandbox } => {
                let history = of_session(&sandbox, "usage").await?;
                report.result(&history, usage(&history))
            }
        }
    }
}

async fn of_session<T: DeserializeOwned>(sandbox: &str, what: &str) -> anyhow::Result<T> {
    let client = Client::from_environment()?;
    let session = Machine::find(&client, sandbox).await?.session.id;
    call(&client, Method::GET, &["sessions", session.as_ref(), what], None).await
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

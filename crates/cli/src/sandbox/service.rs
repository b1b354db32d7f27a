//! `forkyard service`.

use std::slice;

use anyhow::Context;
use clap::Subcommand;
use forkyard_wire::{Code, CommandReply, Service, ServiceList};
use reqwest::Method;
use serde_json::json;

use super::environment::EnvArgs;
use super::logs::{print_output, shown};
use crate::client::{Client, HELD, advise};
use crate::parse::name;
use crate::reporter::Reporter;
use crate::table::table;

#[derive(Debug, Subcommand)]
pub enum ServiceCommand {
    /// Start a program now, in every later session and fork, and again whenever it ends. It replaces one of the same name
    #[command(visible_alias = "add")]
    Set {
        #[arg(value_parser = name)]
        sandbox: String,
        #[arg(value_parser = name)]
        service: String,
        /// The port that it listens on, for which visitors then wait. This gives the port no preview
        #[arg(short, long)]
        port: Option<u16>,
        /// Run it in this directory
        #[arg(long, value_name = "DIR")]
        cwd: Option<String>,
        /// Run it as root
        #[arg(long)]
        sudo: bool,
        #[command(flatten)]
        environment: EnvArgs,
        /// The program and its arguments. It must stay in the foreground
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// List a sandbox's services
    #[command(visible_alias = "ls")]
    List {
        #[arg(value_parser = name)]
        sandbox: String,
    },
    /// Print the output of a service's latest run
    Logs {
        #[arg(value_parser = name)]
        sandbox: String,
        #[arg(value_parser = name)]
        service: String,
        /// Go on printing until that run ends
        #[arg(short, long)]
        follow: bool,
    },
    /// End a service, and start it no more
    #[command(visible_alias = "rm")]
    Delete {
        #[arg(value_parser = name)]
        sandbox: String,
        #[arg(value_parser = name)]
        service: String,
    },
}

impl ServiceCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let list = async |sandbox: &str| {
            client.call::<ServiceList>(Method::GET, &["sandboxes", sandbox, "services"], None).await
        };
        match self {
            Self::Set { sandbox, service, port, cwd, sudo, environment, command } => {
                let (program, args) = command.split_first().context("give a command")?;
                let env = environment.read()?;
                let body = json!({ "name": service, "command": program, "args": args, "cwd": cwd, "env": env, "sudo": sudo, "port": port });
                let set = client.call(Method::POST, &["sandboxes", &sandbox, "services"], Some(body)).await;
                show(reporter, &sandbox, &set.map_err(advise(Code::Held, HELD))?)
            }
            Self::List { sandbox } => show(reporter, &sandbox, &list(&sandbox).await?),
            Self::Logs { sandbox, service, follow } => {
                let found = list(&sandbox).await?.services.into_iter().find(|found| found.name == service);
                let Service { session_id, command_id, .. } = found.with_context(|| {
                    format!(
                        "{sandbox} has no service {service}. `forkyard service list {sandbox}` shows them."
                    )
                })?;
                let id = command_id
                    .with_context(|| format!("{service} has not run since {sandbox} last started."))?;
                let reply: CommandReply = client
                    .call(Method::GET, &["sessions", session_id.as_ref(), "commands", id.as_ref()], None)
                    .await?;
                print_output(client, &reply.command, follow, reporter).await
            }
            Self::Delete { sandbox, service } => {
                let deleted =
                    client.call(Method::DELETE, &["sandboxes", &sandbox, "services", &service], None).await;
                let reply: ServiceList = deleted.map_err(advise(Code::Held, HELD))?;
                reporter.result(&reply, format_args!("Deleted the service {service}."))
            }
        }
    }
}

fn show(reporter: Reporter, sandbox: &str, list: &ServiceList) -> anyhow::Result<()> {
    let row = |service: &Service| {
        let port = service.port.map_or("-".to_owned(), |port| port.to_string());
        let line = shown(&[slice::from_ref(&service.command), &service.args].concat());
        [service.name.clone(), service.state.to_string(), port, service.restarts.to_string(), line]
    };
    let text = if list.services.is_empty() {
        format!("{sandbox} has no services. `forkyard service set {sandbox} NAME COMMAND` adds one.")
    } else {
        table(["NAME", "STATE", "PORT", "RESTARTS", "COMMAND"], list.services.iter().map(row))
    };
    reporter.result(list, text)
}

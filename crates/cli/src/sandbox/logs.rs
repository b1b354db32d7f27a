//! `forkyard logs`.

use anyhow::{Context, bail};
use clap::Args;
use forkyard_wire::{Code, Command, CommandId, CommandList, CommandReply, Session};
use reqwest::Method;

use crate::client::{Client, code_of};
use crate::handle::SandboxHandle;
use crate::output;
use crate::parse::name;
use crate::reporter::{Reporter, is_broken_pipe};
use crate::table::{table, time};

/// A list shows this many characters of each command.
const MAX_SHOWN_CHARACTERS: usize = 200;

#[derive(Debug, Args)]
pub struct LogsArgs {
    #[arg(value_parser = name)]
    name: String,
    /// A command's id [default: the latest command]
    #[arg(value_parser = |text: &str| text.trim().parse::<CommandId>())]
    command: Option<CommandId>,
    /// Go on printing until the command ends
    #[arg(short, long)]
    follow: bool,
    /// List the commands of the latest session instead, newest first
    #[arg(short, long, conflicts_with_all = ["command", "follow"])]
    list: bool,
}

impl LogsArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        let handle = SandboxHandle::find(client, &self.name).await?;
        let none = format!(
            "{0} has run no command since it last started. `forkyard exec {0} COMMAND` runs one.",
            self.name
        );
        if self.list {
            let list = commands(&handle).await?;
            let text = table(["ID", "STARTED", "EXIT", "COMMAND"], list.commands.iter().map(row));
            return reporter.result(&list, if list.commands.is_empty() { none } else { text });
        }
        let command = match &self.command {
            Some(id) => find(client, &self.name, id).await?,
            None => commands(&handle).await?.commands.into_iter().next().context(none)?,
        };
        print_output(client, &command, self.follow, reporter).await
    }
}

pub async fn print_output(
    client: &Client,
    command: &Command,
    follow: bool,
    reporter: Reporter,
) -> anyhow::Result<()> {
    match output::print_all(client, command, follow, reporter).await {
        Err(error) if is_broken_pipe(&error) => Ok(()),
        printed => output::require_whole(&printed?),
    }
}

async fn commands(handle: &SandboxHandle<'_>) -> anyhow::Result<CommandList> {
    let route = ["v2", "sandboxes", "sessions", handle.session.id.as_ref(), "cmd"];
    handle.client.send_with_retry(handle.client.request(Method::GET, &route)).await
}

/// Looks through all the sandbox's sessions, newest first.
async fn find(client: &Client, name: &str, id: &CommandId) -> anyhow::Result<Command> {
    let sessions = client.request(Method::GET, &["v2", "sandboxes", "sessions"]).query(&[("name", name)]);
    for session in client.list::<Session>(sessions, "sessions").await? {
        let route = ["forkyard", "v1", "sessions", session.id.as_ref(), "commands", id.as_ref()];
        match client.send_with_retry::<CommandReply>(client.request(Method::GET, &route)).await {
            Err(error) if code_of(&error) == Some(Code::NotFound) => {}
            reply => return Ok(reply?.command),
        }
    }
    bail!(
        Code::NotFound.because(format_args!(
            "{name} has no command {id}. `forkyard logs {name} --list` shows the latest."
        ))
    )
}

fn row(command: &Command) -> [String; 4] {
    let line = shown(&[std::slice::from_ref(&command.name), &command.args].concat());
    let exit = command.exit_code.map_or("running".to_owned(), |code| code.to_string());
    [command.id.to_string(), time(command.started_at), exit, line]
}

/// A command line, cut short for a list.
pub fn shown(words: &[String]) -> String {
    let mut line = words.join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_SHOWN_CHARACTERS) {
        line.replace_range(end.., "...");
    }
    line
}

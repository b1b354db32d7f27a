//! `forkyard run`: a sandbox that lasts as long as one command.

use std::collections::BTreeMap;
use std::pin::pin;

use anyhow::Context;
use clap::Args;
use forkyard_wire::{Code, CommandReply, TerminalReply};
use reqwest::Method;

use super::exec::{ProgramArgs, attach};
use super::manage::announce_ports;
use super::shell;
use super::spec::SpecArgs;
use crate::client::{Client, code_of};
use crate::handle::SandboxHandle;
use crate::reporter::{Reporter, notice};
use crate::signals::{Signals, finish_cleanup, status_after};

#[derive(Debug, Args)]
#[command(mut_arg("command", |command| command.required_unless_present("tty")))]
pub struct RunArgs {
    #[command(flatten)]
    program: ProgramArgs,
    /// Run it on a terminal, as `shell` does. The command is then a shell by default
    #[arg(short, long)]
    tty: bool,
    /// Leave our stdin unread, and give it none
    #[arg(short, long, conflicts_with = "tty")]
    no_stdin: bool,
    #[command(flatten)]
    spec: SpecArgs,
}

impl RunArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<u8> {
        let mut signals = Signals::catch()?;
        let mut creation = pin!(self.spec.create(client, false));
        let (reply, signal) = tokio::select! {
            reply = &mut creation => (reply?, None),
            // The server makes the sandbox all the same, so it is waited for and removed.
            signal = signals.next() => {
                let reply = finish_cleanup(creation, &mut signals).await;
                (reply.context("a sandbox may be left; `forkyard ls` shows it")?, Some(signal))
            }
        };
        announce_ports(&reply);
        let handle = SandboxHandle::new(client, reply);
        let outcome = match signal {
            Some(signal) => Ok(status_after(signal)),
            None => tokio::select! {
                outcome = self.perform(&handle, &mut signals, reporter) => outcome,
                never = handle.keep_alive(), if self.spec.timeout.is_none() => match never {},
            },
        };

        let name = &handle.sandbox.name;
        let removal = client.open_with_retry(client.request(Method::DELETE, &["v2", "sandboxes", name]));
        if let Err(error) = finish_cleanup(removal, &mut signals).await
            && code_of(&error) != Some(Code::NotFound)
        {
            notice("warning", format_args!("the sandbox is left, for `forkyard rm {name}`: {error:#}"));
        }
        outcome
    }

    async fn perform(
        &self,
        handle: &SandboxHandle<'_>,
        signals: &mut Signals,
        reporter: Reporter,
    ) -> anyhow::Result<u8> {
        let client = handle.client;
        if self.tty {
            let TerminalReply { token, .. } =
                signals.hold_during(client.send_with_retry(handle.post(&["interactive"]))).await?;
            return shell::attach(handle, &token, &self.program, BTreeMap::new(), signals, reporter).await;
        }
        let request =
            self.program.expand_home(handle).await?.request(BTreeMap::new(), None, !self.no_stdin)?;
        let reply: CommandReply =
            signals.hold_during(client.send_with_retry(handle.post(&["cmd"]).json(&request))).await?;
        attach(handle, &reply.command, !self.no_stdin, signals, reporter).await
    }
}

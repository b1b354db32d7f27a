//! `forkyard run`: a sandbox that lasts as long as one command.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use forkyard_wire::{Code, CommandReply, TerminalReply};
use reqwest::Method;

use super::exec::{Program, attend};
use super::machine::Machine;
use super::manage::announce_ports;
use super::shell;
use super::signals::{Signals, status_after};
use super::spec::Spec;
use crate::client::{Client, code_of};
use crate::report::{Report, remark};

/// Signals do not cut cleaning up short for this long, since people and supervisors send several.
const CLEAN_UP_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
#[command(mut_arg("command", |command| command.required_unless_present("tty")))]
pub struct Run {
    #[command(flatten)]
    program: Program,
    /// Run it on a terminal, as `shell` does. The command is then a shell by default
    #[arg(short, long)]
    tty: bool,
    /// Leave our stdin unread, and give it none
    #[arg(short, long, conflicts_with = "tty")]
    no_stdin: bool,
    #[command(flatten)]
    spec: Spec,
}

impl Run {
    pub async fn run(self, client: &Client, report: Report) -> anyhow::Result<u8> {
        let mut signals = Signals::catch()?;
        let mut creation = pin!(self.spec.create(client, false));
        let (reply, signal) = tokio::select! {
            reply = &mut creation => (reply?, None),
            // The server makes the sandbox all the same, so it is waited for and removed.
            signal = signals.next() => {
                let reply = insist(creation, &mut signals).await;
                (reply.context("a sandbox may be left; `forkyard ls` shows it")?, Some(signal))
            }
        };
        announce_ports(&reply);
        let machine = Machine::new(client, reply);
        let outcome = match signal {
            Some(signal) => Ok(status_after(signal)),
            None => tokio::select! {
                outcome = self.perform(&machine, &mut signals, report) => outcome,
                never = machine.keep_alive(), if self.spec.timeout.is_none() => match never {},
            },
        };

        let name = &machine.sandbox.name;
        let removal = client.open_patiently(client.request(Method::DELETE, &["v2", "sandboxes", name]));
        if let Err(error) = insist(removal, &mut signals).await
            && code_of(&error) != Some(Code::NotFound)
        {
            remark("warning", format_args!("the sandbox is left, for `forkyard rm {name}`: {error:#}"));
        }
        outcome
    }

    async fn perform(
        &self,
        machine: &Machine<'_>,
        signals: &mut Signals,
        report: Report,
    ) -> anyhow::Result<u8> {
        let client = machine.client;
        if self.tty {
            let TerminalReply { token, .. } =
                signals.hold_during(client.send_patiently(machine.post(&["interactive"]))).await?;
            return shell::attend(machine, &token, &self.program, BTreeMap::new(), signals, report).await;
        }
        let request =
            self.program.located_in(machine).await?.request(BTreeMap::new(), None, !self.no_stdin)?;
        let reply: CommandReply =
            signals.hold_during(client.send_patiently(machine.post(&["cmd"]).json(&request))).await?;
        attend(machine, &reply.command, !self.no_stdin, signals, report).await
    }
}

/// Sees a step of cleaning up through, unless it drags on and the user has had enough.
pub async fn insist<T>(
    step: impl Future<Output = anyhow::Result<T>>,
    signals: &mut Signals,
) -> anyhow::Result<T> {
    let given_up = async {
        let _ = tokio::time::timeout(CLEAN_UP_GRACE, async {
            loop {
                signals.next().await;
            }
        })
        .await;
        remark("note", "waiting to remove the sandbox; Ctrl-C leaves it");
        signals.next().await
    };
    tokio::select! {
        outcome = step => outcome,
        _ = given_up => anyhow::bail!("interrupted"),
    }
}

//! `forkyard exec`: a command in a sandbox that behaves as if it ran here.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use forkyard_wire::{Code, Command, CommandReply, EndReason};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::environment::EnvArgs;
use super::home;
use crate::client::{Client, code_of};
use crate::handle::{SandboxHandle, session_has_ended};
use crate::output;
use crate::parse::{milliseconds, name};
use crate::reporter::{Reporter, is_broken_pipe, notice};
use crate::signals::{BROKEN_PIPE, INTERRUPT, KILL, Signals, status_after};
use crate::target::SandboxOrSnapshot;
use crate::unix_path::UnixPath;

const INPUT_CHUNK_BYTES: usize = 512 * 1024;

#[derive(Debug, Args)]
#[command(mut_arg("command", |command| command.required(true)))]
pub struct ExecArgs {
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    environment: EnvArgs,
    /// Kill it after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    timeout: Option<u64>,
    /// Leave our stdin unread, and give it none
    #[arg(short, long)]
    no_stdin: bool,
    /// Leave it running, and print its id for `forkyard logs`
    #[arg(short, long)]
    detach: bool,
}

#[derive(Clone, Debug, Args)]
pub struct ProgramArgs {
    /// A program and its arguments. No shell is involved
    #[arg(trailing_var_arg = true)]
    pub command: Vec<String>,
    /// Where it runs: absolute, or relative to the sandbox's directory
    #[arg(short, long, value_name = "DIR")]
    pub workdir: Option<String>,
    /// Run it as root
    #[arg(long)]
    pub sudo: bool,
}

impl ExecArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<u8> {
        let stdin = !self.no_stdin && !self.detach;
        let env = self.environment.read()?;
        let mut handle = SandboxHandle::find(client, &self.name).await?;
        let request = self.program.expand_home(&handle).await?.request(env, self.timeout, stdin)?;
        // Caught before the command exists, so that none can leave it behind.
        let mut signals = Signals::catch()?;
        let reply: CommandReply = signals.hold_during(handle.call(&["cmd"], &request)).await?;
        if self.detach {
            return reporter.result(&reply, &reply.command.id).map(|()| 0);
        }
        attach(&handle, &reply.command, stdin, &mut signals, reporter).await
    }
}

impl ProgramArgs {
    /// Expands a `~` in its name and its directory.
    pub async fn expand_home(&self, handle: &SandboxHandle<'_>) -> anyhow::Result<Self> {
        let (mut program, subject) = (self.clone(), SandboxOrSnapshot::Sandbox(handle.sandbox.name.clone()));
        for path in program.command.first_mut().into_iter().chain(&mut program.workdir) {
            let expanded = home::expand(handle.client, &subject, &UnixPath::new(&path)).await?;
            expanded.to_str().context("the home directory's name is not UTF-8")?.clone_into(path);
        }
        Ok(program)
    }

    /// The body that starts it.
    pub fn request(
        &self,
        env: BTreeMap<String, String>,
        timeout: Option<u64>,
        stdin: bool,
    ) -> anyhow::Result<Value> {
        let (command, args) = self.command.split_first().context("give a command to run")?;
        Ok(json!({
            "command": command,
            "args": args,
            "cwd": self.workdir,
            "sudo": self.sudo,
            "env": env,
            "timeout": timeout,
            "attachStdin": stdin,
        }))
    }
}

/// Passes input, output and signals until the command ends, and gives the status to exit with.
pub async fn attach(
    handle: &SandboxHandle<'_>,
    command: &Command,
    stdin: bool,
    signals: &mut Signals,
    reporter: Reporter,
) -> anyhow::Result<u8> {
    let input = async {
        if stdin {
            send_stdin(handle, command).await?;
        }
        pending::<anyhow::Result<Infallible>>().await
    };
    let error = tokio::select! {
        printed = output::print_all(handle.client, command, true, reporter) => match printed {
            Ok(ended) => return status_of(&ended),
            Err(error) => error,
        },
        Err(error) = input => error,
        signal = forward_signals(handle, command, signals) => return Ok(status_after(signal)),
    };
    // It must not run on with nobody attending, or act on a part of its input. It may have ended already.
    let _: anyhow::Result<CommandReply> = handle.client.send(kill(handle, command, KILL)).await;
    if is_broken_pipe(&error) { Ok(status_after(BROKEN_PIPE)) } else { Err(error) }
}

fn status_of(ended: &Command) -> anyhow::Result<u8> {
    match ended.end_reason {
        Some(EndReason::CommandTimeout) => notice("note", "the command was killed at its --timeout"),
        Some(EndReason::Memory) => {
            notice("note", "the command ran out of memory; a sandbox with more --vcpus has more")
        }
        _ => {}
    }
    let status = ended.exit_code.context("the server gave no exit code")?;
    output::require_whole(ended).with_context(|| format!("the command exited with {status}"))?;
    Ok(status)
}

/// Ends with our stdin, or once the command takes no more.
async fn send_stdin(handle: &SandboxHandle<'_>, command: &Command) -> anyhow::Result<()> {
    let (mut stdin, mut buffer, mut offset) = (tokio::io::stdin(), vec![0; INPUT_CHUNK_BYTES], 0);
    loop {
        let size =
            stdin.read(&mut buffer).await.context("could not read stdin; --no-stdin leaves it alone")?;
        // The offset makes a repeat deliver only what has not been.
        let body = json!({ "data": STANDARD.encode(&buffer[..size]), "offset": offset, "close": size == 0 });
        let request = || handle.post(&["cmd", command.id.as_ref(), "stdin"]).json(&body);
        while let Err(error) = handle.client.send_with_retry::<Value>(request()).await {
            match code_of(&error) {
                Some(Code::CommandStdinTimeout) => {}
                Some(Code::CommandStdinUnavailable | Code::CommandNotFoundOrExited) => return Ok(()),
                // The output ends too, and says why.
                _ if session_has_ended(&error) => return Ok(()),
                _ => return Err(error.context("could not pass stdin on")),
            }
        }
        if size == 0 {
            return Ok(());
        }
        offset += size;
    }
}

/// Passes signals on. A second interrupt kills. Ends with a signal that is meant for us after all: a third
/// interrupt, or one that the command was no longer there to take.
async fn forward_signals(handle: &SandboxHandle<'_>, command: &Command, signals: &mut Signals) -> u8 {
    let send = async |caught, sent| {
        let delivered = handle.client.send_with_retry::<Value>(kill(handle, command, sent)).await;
        (caught, delivered.is_ok())
    };
    let (mut sending, mut interrupts) = (FuturesUnordered::new(), 0);
    loop {
        tokio::select! {
            signal = signals.next() => {
                interrupts += u8::from(signal == INTERRUPT);
                match (signal, interrupts) {
                    (INTERRUPT, 3) => return signal,
                    (INTERRUPT, 2) => sending.push(send(signal, KILL)),
                    _ => sending.push(send(signal, signal)),
                }
            }
            Some((signal, delivered)) = sending.next() => if !delivered {
                return signal;
            },
        }
    }
}

fn kill(handle: &SandboxHandle<'_>, command: &Command, signal: u8) -> reqwest::RequestBuilder {
    handle.post(&["cmd", command.id.as_ref(), "kill"]).json(&json!({ "signal": signal }))
}

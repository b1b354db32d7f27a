//! `forkyard shell`: a program on a terminal in a sandbox, over Vercel's interactive protocol.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::env;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use forkyard_wire::{TerminalEvent, TerminalReply, TerminalRequest, TerminalSize, TerminalStart};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Method, Upgraded};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::environment::EnvArgs;
use super::exec::ProgramArgs;
use super::terminal;
use crate::client::Client;
use crate::handle::SandboxHandle;
use crate::os::terminal::Resizes;
use crate::output::{OutputChunk, OutputPrinter};
use crate::parse::name;
use crate::reporter::{Reporter, is_broken_pipe};
use crate::signals::{BROKEN_PIPE, Signals, status_after};

const DEFAULT_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const DEFAULT_TERM: &str = "xterm-256color";
const INPUT_CHUNK_BYTES: usize = 16 * 1024;
/// Ctrl-D.
const END_OF_INPUT: u8 = 4;
/// Ctrl-Z.
const SUSPEND: u8 = 26;
const END_OF_INPUT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
#[command(mut_arg("command", |command| command.help("A program and its arguments [default: bash, or else sh]")))]
pub struct ShellArgs {
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    environment: EnvArgs,
    /// Let the sandbox reach its timeout, which is otherwise put off while the terminal is open
    #[arg(long)]
    no_extend_timeout: bool,
}

impl ShellArgs {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<u8> {
        let env = self.environment.read()?;
        let mut handle = SandboxHandle::find(client, &self.name).await?;
        let TerminalReply { token, .. } = handle.call(&["interactive"], &json!({})).await?;
        let mut signals = Signals::catch()?;
        tokio::select! {
            status = attach(&handle, &token, &self.program, env, &mut signals, reporter) => status,
            never = handle.keep_alive(), if !self.no_extend_timeout => match never {},
        }
    }
}

/// Runs the program until it ends, and gives the status to exit with. A signal hangs up on it.
pub async fn attach(
    handle: &SandboxHandle<'_>,
    token: &str,
    program: &ProgramArgs,
    env: BTreeMap<String, String>,
    signals: &mut Signals,
    reporter: Reporter,
) -> anyhow::Result<u8> {
    let program = program.expand_home(handle).await?;
    let (mut sender, receiver) = connect(handle, token).await?.split();
    let resizes = Resizes::watch()?;
    sender.send(start(&program, env)).await.context("could not start the terminal")?;
    let raw_mode = terminal::enter_raw_mode()?;
    let outcome = tokio::select! {
        shown = show(receiver, reporter) => match shown {
            Ok(status) => return Ok(status),
            Err(error) if is_broken_pipe(&error) => return Ok(status_after(BROKEN_PIPE)),
            Err(error) => Err(error),
        },
        never = send_input(sender, resizes) => match never {},
        signal = signals.next() => Ok(status_after(signal)),
    };
    if raw_mode.is_some() {
        terminal::reset_screen();
    }
    outcome
}

/// Goes by the API's own address and CAs, since behind a proxy the server may not know how it is reached.
async fn connect(handle: &SandboxHandle<'_>, token: &str) -> anyhow::Result<WebSocketStream<Upgraded>> {
    let client = handle.client;
    let request = client
        .request(Method::GET, &["forkyard", "v1", "sessions", handle.session.id.as_ref(), "terminal"])
        .query(&[("token", token)])
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, 13)
        .header(SEC_WEBSOCKET_KEY, generate_key());
    let upgraded = client.open(request).await?.upgrade().await;
    let connection =
        upgraded.context("could not open a WebSocket; a proxy before the server must pass those")?;
    Ok(WebSocketStream::from_raw_socket(connection, Role::Client, None).await)
}

fn start(program: &ProgramArgs, mut env: BTreeMap<String, String>) -> Message {
    let mut words = if program.sudo { vec!["sudo", "--"] } else { Vec::new() };
    if program.command.is_empty() {
        words.extend(DEFAULT_SHELL);
    }
    words.extend(program.command.iter().map(String::as_str));
    env.entry("TERM".to_owned())
        .or_insert_with(|| env::var("TERM").unwrap_or_else(|_| DEFAULT_TERM.to_owned()));
    // A history file would put what was typed on the sandbox's disk, where any key that can read would find it.
    env.entry("HISTFILE".to_owned()).or_default();
    let TerminalSize { cols, rows } = terminal::size();
    text(&TerminalRequest::Start(TerminalStart {
        command: words.remove(0).to_owned(),
        args: Some(words.into_iter().map(str::to_owned).collect()),
        env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        cwd: program.workdir.clone(),
        cols,
        rows,
    }))
}

fn text(request: &TerminalRequest) -> Message {
    Message::text(serde_json::to_string(request).expect("a request has only text for keys"))
}

/// Prints the guest's terminal, and gives its program's exit code.
async fn show(
    mut receiver: impl Stream<Item = Result<Message, Error>> + Unpin,
    reporter: Reporter,
) -> anyhow::Result<u8> {
    let mut printer = OutputPrinter::new(reporter);
    while let Some(Ok(message)) = receiver.next().await {
        match message {
            Message::Binary(bytes) => printer.print(OutputChunk::Stdout(bytes.into())).await?,
            Message::Text(text) => {
                let TerminalEvent::Exit { code } =
                    serde_json::from_str(&text).context("could not read the exit code")?;
                if reporter.json {
                    reporter.result(&json!({ "exitCode": code }), "")?;
                }
                return Ok(code);
            }
            _ => {}
        }
    }
    bail!("the connection to the terminal was lost; the server may have stopped")
}

/// Sends keys and changes of size. A broken connection is left for [`show`] to report.
async fn send_input(mut sender: impl Sink<Message> + Unpin, mut resizes: Resizes) -> Infallible {
    let (mut stdin, mut keys, mut open) = (tokio::io::stdin(), vec![0; INPUT_CHUNK_BYTES], true);
    loop {
        let message = tokio::select! {
            read = stdin.read(&mut keys), if open => match read {
                Ok(count @ 1..) => Message::binary(keys[..count].to_vec()),
                // From a Windows console, the standard library gives this key as an empty read.
                Ok(0) if cfg!(windows) && io::stdin().is_terminal() => Message::binary(vec![SUSPEND]),
                _ => {
                    open = false;
                    continue;
                }
            },
            // The protocol has no end of input, and a terminal forgets a Ctrl-D when its mode changes.
            () = tokio::time::sleep(END_OF_INPUT_INTERVAL), if !open => Message::binary(vec![END_OF_INPUT]),
            () = resizes.next() => text(&TerminalRequest::Resize(terminal::size())),
        };
        if sender.send(message).await.is_err() {
            return pending().await;
        }
    }
}

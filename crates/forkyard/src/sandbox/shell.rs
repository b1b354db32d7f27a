//! `forkyard shell`: a program on a terminal in a sandbox, over Vercel's interactive protocol.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::env;
use std::future::pending;

use anyhow::{Context, bail};
use clap::Args;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Method, Upgraded};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};
use url::Url;

use super::environment::Environment;
use super::exec::Program;
use super::machine::Machine;
use super::output::{self, Piece};
use super::signals::{BROKEN_PIPE, Signals, status_after};
use super::terminal::{self, RawMode};
use crate::client::Client;
use crate::report::Report;
use crate::state::name;

const DEFAULT_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const DEFAULT_TERM: &str = "xterm-256color";
const INPUT_CHUNK_BYTES: usize = 16 * 1024;
/// Ctrl-D.
const END_OF_INPUT: u8 = 4;

#[derive(Debug, Args)]
#[command(mut_arg("command", |command| command.help("A program and its arguments [default: bash, or else sh]")))]
pub struct Shell {
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    environment: Environment,
    /// Let the sandbox reach its timeout, which is otherwise put off while the terminal is open
    #[arg(long)]
    no_extend_timeout: bool,
}

/// Where a session's terminals are opened.
#[derive(Deserialize)]
pub struct Door {
    url: String,
    token: String,
}

impl Shell {
    pub async fn run(self, client: &Client, report: Report) -> anyhow::Result<u8> {
        let env = self.environment.read()?;
        let mut machine = Machine::find(client, &self.name).await?;
        let door = machine.call(&["interactive"], &json!({})).await?;
        let mut signals = Signals::catch()?;
        tokio::select! {
            status = attend(client, &door, &self.program, env, &mut signals, report) => status,
            never = machine.keep_alive(), if !self.no_extend_timeout => match never {},
        }
    }
}

/// Runs the program until it ends, and gives the status to exit with. A signal hangs up on it.
pub async fn attend(
    client: &Client,
    door: &Door,
    program: &Program,
    env: BTreeMap<String, String>,
    signals: &mut Signals,
    report: Report,
) -> anyhow::Result<u8> {
    let (mut sender, receiver) = connect(client, door).await?.split();
    let resizes = signal(SignalKind::window_change())?;
    sender.send(start(program, env)).await.context("could not start the terminal")?;
    let raw_mode = RawMode::enter()?;
    let outcome = tokio::select! {
        shown = show(receiver, report) => match shown {
            Ok(status) => return Ok(status),
            Err(error) if output::reader_left(&error) => return Ok(status_after(BROKEN_PIPE)),
            Err(error) => Err(error),
        },
        never = type_in(sender, resizes) => match never {},
        signal = signals.next() => Ok(status_after(signal)),
    };
    if raw_mode.is_some() {
        terminal::reset_screen();
    }
    outcome
}

/// Goes by the API's own address and CAs, since behind a proxy the server may not know how it is reached.
async fn connect(client: &Client, door: &Door) -> anyhow::Result<WebSocketStream<Upgraded>> {
    let url = Url::parse(&door.url).context("the server gave no address for the terminal")?;
    let path: Vec<_> = url.path_segments().into_iter().flatten().collect();
    let request = client
        .request(Method::GET, &path)
        .query(&[("token", &door.token)])
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, 13)
        .header(SEC_WEBSOCKET_KEY, generate_key());
    let upgraded = client.open(request).await?.upgrade().await;
    let connection =
        upgraded.context("could not open a WebSocket; a proxy before the server must pass those")?;
    Ok(WebSocketStream::from_raw_socket(connection, Role::Client, None).await)
}

fn start(program: &Program, mut env: BTreeMap<String, String>) -> Message {
    let mut words = if program.sudo { vec!["sudo", "--"] } else { Vec::new() };
    if program.command.is_empty() {
        words.extend(DEFAULT_SHELL);
    }
    words.extend(program.command.iter().map(String::as_str));
    env.entry("TERM".to_owned())
        .or_insert_with(|| env::var("TERM").unwrap_or_else(|_| DEFAULT_TERM.to_owned()));
    let env: Vec<_> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let (cols, rows) = terminal::size();
    let start = json!({
        "type": "start",
        "command": words[0],
        "args": words[1..],
        "env": env,
        "cwd": program.workdir,
        "cols": cols,
        "rows": rows,
    });
    Message::text(start.to_string())
}

/// Prints the guest's terminal, and gives its program's exit code.
async fn show(
    mut receiver: impl Stream<Item = Result<Message, Error>> + Unpin,
    report: Report,
) -> anyhow::Result<u8> {
    while let Some(Ok(message)) = receiver.next().await {
        match message {
            Message::Binary(bytes) => output::print(Piece::Stdout(bytes.into()), report).await?,
            Message::Text(text) => {
                let event: Value =
                    serde_json::from_str(&text).context("could not read the terminal's message")?;
                if event["type"] == "exit" {
                    let code = Option::deserialize(&event["code"])
                        .context("could not read the exit code")?
                        .unwrap_or(0);
                    if report.json {
                        report.result(&json!({ "exitCode": code }), "")?;
                    }
                    return Ok(code);
                }
            }
            Message::Close(Some(frame)) if !frame.reason.is_empty() => {
                bail!("the terminal was closed: {}", frame.reason)
            }
            _ => {}
        }
    }
    bail!("the connection to the terminal was lost; the sandbox or the server may have stopped")
}

/// Sends keys and changes of size. A broken connection is left for [`show`] to report.
async fn type_in(mut sender: impl Sink<Message> + Unpin, mut resizes: Signal) -> Infallible {
    let (mut stdin, mut keys, mut open) = (tokio::io::stdin(), vec![0; INPUT_CHUNK_BYTES], true);
    loop {
        let message = tokio::select! {
            read = stdin.read(&mut keys), if open => match read {
                Ok(count @ 1..) => Message::binary(keys[..count].to_vec()),
                // The protocol has no end of input. The first may only end an unfinished line.
                _ => {
                    open = false;
                    Message::binary(vec![END_OF_INPUT; 2])
                }
            },
            _ = resizes.recv() => {
                let (cols, rows) = terminal::size();
                Message::text(json!({ "type": "resize", "cols": cols, "rows": rows }).to_string())
            }
        };
        if sender.send(message).await.is_err() {
            return pending().await;
        }
    }
}

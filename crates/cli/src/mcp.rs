//! `forkyard mcp`: relays the Model Context Protocol between standard streams and the server's route.
//!
//! Each line of input becomes one request, and each answer one line of output. The tools are the server's.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::thread;

use anyhow::{Context, bail};
use forkyard_wire::parse_json;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::client::Client;

/// JSON-RPC's codes.
const PARSE_ERROR: i32 = -32700;
const INTERNAL_ERROR: i32 = -32603;

/// Over HTTP, the protocol has these parts of a message repeated in headers.
const HEADERS: [(&str, &str); 3] = [
    ("mcp-protocol-version", "/params/_meta/io.modelcontextprotocol~1protocolVersion"),
    ("mcp-method", "/method"),
    ("mcp-name", "/params/name"),
];

/// Returns once the input has ended and every request has been answered.
#[tokio::main(flavor = "current_thread")]
pub async fn relay() -> anyhow::Result<()> {
    let client = Client::from_environment()?;
    let mut lines = read_lines();
    let mut under_way = FuturesUnordered::new();
    // By the request's id, as JSON.
    let mut cancellers: HashMap<String, AbortHandle> = HashMap::new();
    loop {
        tokio::select! {
            Some(line) = lines.recv() => match parse_json::<Value>(&line.context("could not read the input")?) {
                Err(error) => print(&failure(&Value::Null, PARSE_ERROR, &error.to_string()))?,
                // Over HTTP, hanging up is what cancels a request.
                Ok(message) if message["method"] == "notifications/cancelled" => {
                    cancellers.remove(&message["params"]["requestId"].to_string()).inspect(AbortHandle::abort);
                }
                // The server keeps no session, so other notifications have nothing to change.
                Ok(message) if message.is_object() && message.get("id").is_none() => {}
                Ok(message) => {
                    let id = message["id"].to_string();
                    let (answer, canceller) = abortable(answer(&client, message));
                    cancellers.insert(id, canceller);
                    under_way.push(answer);
                }
            },
            Some(answered) = under_way.next() => if let Ok(answer) = answered {
                cancellers.remove(&answer["id"].to_string());
                print(&answer)?;
            },
            else => return Ok(()),
        }
    }
}

/// From a thread of its own, because a runtime cannot end while one of its tasks reads standard input.
fn read_lines() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let lines = io::stdin().lock().split(b'\n');
        let mut lines = lines.filter(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
        lines.try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}

async fn answer(client: &Client, message: Value) -> Value {
    let answer = post(client, &message).await;
    answer.unwrap_or_else(|error| failure(&message["id"], INTERNAL_ERROR, &format!("{error:#}")))
}

async fn post(client: &Client, message: &Value) -> anyhow::Result<Value> {
    let mut request = client.extension(Method::POST, &["mcp"]);
    for (header, part) in HEADERS {
        if let Some(value) = message.pointer(part).and_then(Value::as_str) {
            request = request.header(header, value);
        }
    }
    let sent = request.header(ACCEPT, "application/json, text/event-stream").json(message).send().await;
    let response = sent.context("could not reach the server; start `forkyard serve` or set FORKYARD_URL")?;
    let status = response.status();
    match response.json::<Value>().await {
        Ok(answer) if answer.get("jsonrpc").is_some() => Ok(answer),
        Ok(ref answer) if let Some(refusal) = answer["error"]["message"].as_str() => bail!("{refusal}"),
        _ => bail!("the server answered {status}; check FORKYARD_URL, and that the message is a request"),
    }
}

fn failure(id: &Value, code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

fn print(message: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{message}")
}

//! Reads and writes the JSON messages on requests and pipes, none of unbounded size.

use std::io::{self, BufRead, Read, Write};

use forkyard_protocol::agent::MAX_REQUEST_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::refusal::{Result, invalid};

/// One byte more than the limit, to tell a message at the limit from one beyond it.
const READ_BYTES: u64 = MAX_REQUEST_BYTES as u64 + 1;

/// Reads a message that is the whole input.
pub async fn read_all<T: DeserializeOwned>(input: impl AsyncBufRead + Unpin) -> Result<T> {
    let mut json = Vec::new();
    parse(input.take(READ_BYTES).read_to_end(&mut json).await, &json)
}

/// Reads a message of one line, and leaves what follows it.
pub async fn read_line<T: DeserializeOwned>(input: &mut (impl AsyncBufRead + Unpin)) -> Result<T> {
    let mut json = Vec::new();
    parse(input.take(READ_BYTES).read_until(b'\n', &mut json).await, &json)
}

pub fn read_line_blocking<T: DeserializeOwned>(input: &mut impl BufRead) -> Result<T> {
    let mut json = Vec::new();
    parse(input.take(READ_BYTES).read_until(b'\n', &mut json), &json)
}

fn parse<T: DeserializeOwned>(read: io::Result<usize>, json: &[u8]) -> Result<T> {
    let length = read.map_err(|error| invalid(format_args!("the message was cut short: {error}")))?;
    if length > MAX_REQUEST_BYTES {
        return Err(invalid(format_args!("the message is larger than {MAX_REQUEST_BYTES} bytes")));
    }
    // The parser's own text may quote a value, and values may be secrets.
    serde_json::from_slice(json)
        .map_err(|error| invalid(format_args!("the message is malformed at column {}", error.column())))
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(message).expect("messages hold only text and numbers");
    json.push(b'\n');
    json
}

/// Writes a line to standard output.
pub fn print(message: &impl Serialize) -> io::Result<()> {
    io::stdout().write_all(&line(message))
}

//! A command's output, byte for byte: read across broken connections, and written to our own streams.

use std::io::{self, IsTerminal};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BytesMut;
use encoding_rs::{Decoder, UTF_8};
use forkyard_wire::{Command, CommandReply, LogLine};
use reqwest::{Method, Response};
use serde::Deserialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::client::{Client, RETRY_INTERVAL};
use crate::reporter::Reporter;

pub enum OutputChunk {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OutputRecord {
    Output(LogLine),
    Last(Box<CommandReply>),
}

/// Hands each chunk over exactly once, and gives the command as it stood after the last. With `follow`,
/// that is once it has ended.
pub async fn read(
    client: &Client,
    command: &Command,
    follow: bool,
    mut take: impl AsyncFnMut(OutputChunk) -> anyhow::Result<()>,
) -> anyhow::Result<Command> {
    let route = [
        "forkyard",
        "v1",
        "sessions",
        command.session_id.as_ref(),
        "commands",
        command.id.as_ref(),
        "output",
    ];
    let mut offset = 0;
    loop {
        let request =
            client.request(Method::GET, &route).query(&[("offset", offset)]).query(&[("follow", follow)]);
        let (mut response, mut buffer) = (client.open_with_retry(request).await?, BytesMut::new());
        while let Some(line) = next_line(&mut response, &mut buffer).await {
            if line.trim_ascii().is_empty() {
                continue;
            }
            let (data, chunk): (_, fn(_) -> OutputChunk) =
                match serde_json::from_slice(&line).context("could not read the command's output")? {
                    OutputRecord::Output(LogLine::Stdout(data)) => (data, OutputChunk::Stdout),
                    OutputRecord::Output(LogLine::Stderr(data)) => (data, OutputChunk::Stderr),
                    OutputRecord::Output(LogLine::Error(refusal)) => return Err(refusal.into()),
                    OutputRecord::Last(reply) => return Ok(reply.command),
                };
            let bytes = STANDARD.decode(data).context("could not read the command's output")?;
            offset += bytes.len();
            take(chunk(bytes)).await?;
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// Nothing, once the connection has ended in any way.
async fn next_line(response: &mut Response, buffer: &mut BytesMut) -> Option<BytesMut> {
    let mut searched = 0;
    loop {
        if let Some(end) = buffer[searched..].iter().position(|byte| *byte == b'\n') {
            return Some(buffer.split_to(searched + end + 1));
        }
        searched = buffer.len();
        buffer.extend_from_slice(&response.chunk().await.ok()??);
    }
}

pub struct OutputPrinter {
    reporter: Reporter,
    stdout: OutputEncoding,
    stderr: OutputEncoding,
}

impl OutputPrinter {
    pub fn new(reporter: Reporter) -> Self {
        Self {
            reporter,
            stdout: OutputEncoding::of(&io::stdout()),
            stderr: OutputEncoding::of(&io::stderr()),
        }
    }

    /// Writes a chunk to the stream that it came from, or with `--json` to stdout as the API's record.
    pub async fn print(&mut self, chunk: OutputChunk) -> anyhow::Result<()> {
        let record = match chunk {
            OutputChunk::Stdout(bytes) if !self.reporter.json => {
                return write(tokio::io::stdout(), &self.stdout.convert(bytes)).await;
            }
            OutputChunk::Stderr(bytes) if !self.reporter.json => {
                return write(tokio::io::stderr(), &self.stderr.convert(bytes)).await;
            }
            OutputChunk::Stdout(bytes) => LogLine::Stdout(STANDARD.encode(bytes)),
            OutputChunk::Stderr(bytes) => LogLine::Stderr(STANDARD.encode(bytes)),
        };
        write(tokio::io::stdout(), (serde_json::to_string(&record)? + "\n").as_bytes()).await
    }
}

/// What one of our streams takes.
enum OutputEncoding {
    Bytes,
    /// A Windows console fails a write of anything else. The decoder holds a character that a chunk has cut.
    Utf8(Decoder),
}

impl OutputEncoding {
    fn of(stream: &impl IsTerminal) -> Self {
        if cfg!(windows) && stream.is_terminal() { Self::utf8() } else { Self::Bytes }
    }

    fn utf8() -> Self {
        Self::Utf8(UTF_8.new_decoder_without_bom_handling())
    }

    fn convert(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        let Self::Utf8(decoder) = self else { return bytes };
        let room = decoder.max_utf8_buffer_length(bytes.len()).expect("a chunk is small");
        let mut text = String::with_capacity(room);
        // With that much room it reads every byte.
        let _ = decoder.decode_to_string(&bytes, &mut text, false);
        text.into_bytes()
    }
}

/// Off this thread, so that signals and input still pass while a slow reader holds the output up.
async fn write(mut stream: impl AsyncWrite + Unpin, bytes: &[u8]) -> anyhow::Result<()> {
    let written = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    written.await.context("could not write the command's output")
}

/// Prints all the output, and with `--json` the command's record after it.
pub async fn print_all(
    client: &Client,
    command: &Command,
    follow: bool,
    reporter: Reporter,
) -> anyhow::Result<Command> {
    let mut printer = OutputPrinter::new(reporter);
    let command = read(client, command, follow, async |chunk| printer.print(chunk).await).await?;
    if reporter.json {
        reporter.result(&CommandReply::from(command.clone()), "")?;
    }
    Ok(command)
}

pub fn require_whole(command: &Command) -> anyhow::Result<()> {
    anyhow::ensure!(
        command.output_truncated != Some(true),
        "the rest of the output was dropped, at the session's output limit or for want of disk; \
         write it to a file in the sandbox, and fetch that with `forkyard cp`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_gets_whole_characters_and_a_mark_for_each_stray_byte() {
        let mut encoding = OutputEncoding::utf8();
        let chunks = [&b"a\xe2\x82"[..], b"\xac\xff!"].map(|chunk| encoding.convert(chunk.to_vec()));
        assert_eq!(chunks, ["a".as_bytes(), "€\u{fffd}!".as_bytes()]);
    }
}

//! The replies that last as long as a command does.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use forkyard_runtime::{CommandHandle, CommandOutput};
use forkyard_wire::{ApiError, Code, LogLine, OutputQuery};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

use crate::present;
use crate::text::{Text, write_line, write_output};

/// Exactly this: the JavaScript clients compare the whole header.
const NDJSON: &str = "application/x-ndjson";
/// A silent stream gets a blank line this often, so that proxies keep it open. Clients skip it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Some lines, or the error that ends the stream.
type Lines = Result<Vec<u8>, ApiError>;

/// The command as it starts, its output if wanted, and the command as it ended.
pub fn run(handle: CommandHandle, with_output: bool) -> Response {
    let first = stream::iter([Ok(line(&present::command_reply(handle.as_started())))]);
    let output = stream::iter(with_output.then(|| output(&handle))).flatten();
    let last = stream::once(async { Ok(line(&present::command_reply(handle.finish().await?))) });
    respond(NDJSON, first.chain(output).chain(last).boxed())
}

pub fn logs(handle: &CommandHandle) -> Response {
    respond(NDJSON, output(handle).boxed())
}

/// One JSON value once the command has ended. The headers go at once, since clients wait for those
/// only so long.
pub fn wait(handle: CommandHandle) -> Response {
    respond(
        "application/json",
        stream::once(async { Ok(line(&present::command_reply(handle.wait().await))) }).boxed(),
    )
}

/// The output in base 64, and then the command's record.
pub fn exact(handle: CommandHandle, OutputQuery { mut offset, follow }: OutputQuery) -> Response {
    // Taken before the output is read, so that a record with an exit code follows all of it.
    let now = (!follow).then(|| handle.command());
    let batches = if follow { handle.output().boxed() } else { handle.output_so_far().boxed() };
    let output = batches.map(move |batch| match batch {
        Ok(batch) => Ok(encode(batch, &mut offset)),
        // The record says that output was dropped, and also how the command ended.
        Err(error) if error.code == Code::OutputLimitExceeded => Ok(Vec::new()),
        Err(error) => Err(error),
    });
    let last = stream::once(async {
        let command = match now {
            Some(command) => command,
            None => handle.finish().await?,
        };
        Ok(line(&present::command_reply(command)))
    });
    respond(NDJSON, output.chain(last).boxed())
}

/// Leaves out the first `skip` bytes, and counts them off.
fn encode(batch: Vec<CommandOutput>, skip: &mut u64) -> Vec<u8> {
    let mut lines = room_for(&batch);
    for output in batch {
        let (stream, bytes) = match output {
            CommandOutput::Stdout(bytes) => ("stdout", bytes),
            CommandOutput::Stderr(bytes) => ("stderr", bytes),
        };
        let skipped = bytes.len().min(usize::try_from(*skip).unwrap_or(usize::MAX));
        *skip -= skipped as u64;
        if skipped < bytes.len() {
            write_output(&mut lines, stream, &STANDARD.encode(&bytes[skipped..]));
        }
    }
    lines
}

fn output(handle: &CommandHandle) -> impl Stream<Item = Lines> + use<> {
    let (mut stdout, mut stderr) = (Text::new(), Text::new());
    // The marker after the last batch flushes a character that was never completed.
    handle.output().map(Some).chain(stream::iter([None])).map(move |batch| {
        let last = batch.is_none();
        let batch = batch.unwrap_or_else(|| {
            Ok(vec![CommandOutput::Stdout(Bytes::new()), CommandOutput::Stderr(Bytes::new())])
        })?;
        let mut lines = room_for(&batch);
        for output in &batch {
            let (stream, text) = match output {
                CommandOutput::Stdout(bytes) => ("stdout", stdout.decode(bytes, last)),
                CommandOutput::Stderr(bytes) => ("stderr", stderr.decode(bytes, last)),
            };
            if !text.is_empty() {
                write_output(&mut lines, stream, &text);
            }
        }
        Ok(lines)
    })
}

/// A buffer that the lines of `batch` seldom outgrow.
fn room_for(batch: &[CommandOutput]) -> Vec<u8> {
    let bytes: usize =
        batch.iter().map(|(CommandOutput::Stdout(bytes) | CommandOutput::Stderr(bytes))| bytes.len()).sum();
    Vec::with_capacity(bytes + bytes / 2)
}

fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::new();
    write_line(&mut line, value);
    line
}

fn respond(content_type: &'static str, lines: BoxStream<'static, Lines>) -> Response {
    let chunks = stream::unfold(Some(lines), |lines| async {
        let mut lines = lines?;
        Some(match tokio::time::timeout(KEEP_ALIVE, lines.next()).await.transpose()? {
            Ok(Ok(chunk)) => (chunk, Some(lines)),
            Ok(Err(error)) => (line(&LogLine::Error(error)), None),
            Err(_silence) => (b"\n".to_vec(), Some(lines)),
        })
    });
    ([(CONTENT_TYPE, content_type)], Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

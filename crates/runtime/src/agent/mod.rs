//! The server's end of an agent's connection.
//!
//! An agent is not trusted: every answer is capped in size, and every call that should be quick is
//! capped in time. Streams last at most as long as their session.

mod tunnel;

use std::error::Error as _;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use forkyard_common::Result;
use forkyard_model::{ApiError, Code, CommandId};
use forkyard_protocol::agent::{
    AgentCall, Boot, Extract, Hello, MAX_ANSWER_BYTES, MakeDirectory, ProcessTable, ReadFile, Refusal,
    RefusalKind, Signal, Spawn, Spawned, Stdin, StdinProgress,
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyDataStream, BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::tunnel::{Outflow, Tunnel};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// An emulated machine on a busy host has a kernel to start first.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
/// The most that the server buffers for one stream whose reader is slow.
const STREAM_WINDOW_BYTES: u32 = 512 * 1024;
/// A failure within this much of a file can be told with its reason. A later one can only break the connection.
const READ_AHEAD_BYTES: usize = 256 * 1024;
/// So large that stalled streams never hold up the others.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// A whole frame of a log fits.
const FRAME_BYTES: u32 = 65 * 1024;
const MAX_HEADER_BYTES: u32 = 4096;

type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Refused(Refusal),
    /// The call may or may not have had its effect.
    #[error("the agent did not answer: {0}")]
    Silent(String),
}

impl AgentError {
    pub fn silent(cause: impl ToString) -> Self {
        Self::Silent(cause.to_string())
    }
}

impl From<AgentError> for ApiError {
    fn from(error: AgentError) -> Self {
        let AgentError::Refused(refusal) = error else {
            return Code::SandboxUnresponsive.because(format_args!("The request was cut short, as {error}."));
        };

        let code = match refusal.kind {
            RefusalKind::ExecutableNotFound => Code::ExecutableNotFound,
            RefusalKind::Invalid => Code::BadRequest,
            RefusalKind::TooLarge => Code::PayloadTooLarge,
            RefusalKind::FileNotFound => Code::NotFound,
            RefusalKind::File => Code::FileError,
            RefusalKind::CommandGone => Code::CommandNotFoundOrExited,
            RefusalKind::StdinUnavailable => Code::CommandStdinUnavailable,
            RefusalKind::StdinOffset => Code::CommandStdinOffsetMismatch,
            RefusalKind::NotListening => Code::PortNotListening,
            RefusalKind::Exhausted => Code::SandboxLimitReached,
            RefusalKind::Internal => Code::SandboxUnresponsive,
        };
        code.because(refusal)
    }
}

#[derive(Clone, Debug)]
pub struct AgentClient {
    sender: http2::SendRequest<RequestBody>,
    closed: CancellationToken,
}

impl AgentClient {
    pub async fn new(socket: UnixStream) -> Result<Self, AgentError> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            // Output that arrives for a stream long dropped counts as an error, and visitors can cause that.
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(socket))
            .await
            .map_err(AgentError::silent)?;
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _guard = guard;
            let _ = connection.await;
        });
        Ok(Self { sender, closed })
    }

    /// Cancelled once the connection has ended, which a sound agent never lets happen.
    pub fn closed(&self) -> &CancellationToken {
        &self.closed
    }

    pub async fn hello(&self) -> Result<Hello, AgentError> {
        self.ask(AgentCall::Hello, whole(Vec::new())).await
    }

    pub async fn boot(&self, boot: &Boot) -> Result<(), AgentError> {
        let booted = async { decode(self.open(AgentCall::Boot, whole(line(boot))).await?).await };
        tokio::time::timeout(BOOT_TIMEOUT, booted).await.map_err(AgentError::silent)?
    }

    pub async fn processes(&self) -> Result<ProcessTable, AgentError> {
        self.ask(AgentCall::Processes, whole(Vec::new())).await
    }

    pub async fn flush(&self) -> Result<(), AgentError> {
        self.ask(AgentCall::Flush, whole(Vec::new())).await
    }

    pub async fn has_nested_networks(&self) -> Result<bool, AgentError> {
        self.ask(AgentCall::NestedNetworks, whole(Vec::new())).await
    }

    pub async fn spawn(&self, command: &CommandId, spawn: &Spawn) -> Result<Spawned, AgentError> {
        self.ask(AgentCall::Spawn(command.to_string()), whole(line(spawn))).await
    }

    /// Streams a command's log from the offset now in `stored`, acknowledging each later value.
    pub async fn follow(
        &self,
        command: &CommandId,
        mut stored: watch::Receiver<u64>,
    ) -> Result<BodyDataStream<Incoming>, AgentError> {
        stored.mark_changed();
        let offsets = stream::unfold(stored, |mut stored| async {
            stored.changed().await.ok()?;
            let offset = stored.borrow_and_update().to_be_bytes();
            Some((Ok(Bytes::copy_from_slice(&offset)), stored))
        });
        Ok(self.open(AgentCall::Follow(command.to_string()), streamed(offsets)).await?.into_data_stream())
    }

    pub async fn mute(&self, command: &CommandId) -> Result<(), AgentError> {
        self.ask(AgentCall::Mute(command.to_string()), whole(Vec::new())).await
    }

    pub async fn signal(&self, command: &CommandId, number: u8) -> Result<(), AgentError> {
        self.ask(AgentCall::Signal(command.to_string()), whole(line(&Signal { number: number.into() }))).await
    }

    pub async fn stdin(
        &self,
        command: &CommandId,
        stdin: Stdin,
        data: &[u8],
    ) -> Result<StdinProgress, AgentError> {
        self.ask(AgentCall::Stdin(command.to_string()), whole([&line(&stdin), data].concat())).await
    }

    pub async fn extract(
        &self,
        extract: &Extract,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<(), AgentError> {
        let body = stream::iter([Ok(Bytes::from(line(extract)))]).chain(archive);
        decode(self.open(AgentCall::Extract, streamed(body)).await?).await
    }

    /// Returns once the file's first [`READ_AHEAD_BYTES`] are here, so only a larger one can break off in the stream.
    pub async fn read_file(
        &self,
        path: String,
    ) -> Result<impl Stream<Item = hyper::Result<Bytes>> + use<>, AgentError> {
        promptly(async {
            let answer = self.open(AgentCall::ReadFile, whole(line(&ReadFile { path }))).await?;
            let (mut chunks, mut start) = (answer.into_data_stream().fuse(), BytesMut::new());
            while start.len() <= READ_AHEAD_BYTES
                && let Some(chunk) = chunks.try_next().await.map_err(broke_off)?
            {
                start.extend_from_slice(&chunk);
            }
            Ok(stream::iter([Ok(start.freeze())]).chain(chunks))
        })
        .await
    }

    pub async fn make_directory(&self, request: &MakeDirectory) -> Result<(), AgentError> {
        self.ask(AgentCall::MakeDirectory, whole(line(request))).await
    }

    async fn ask<T: DeserializeOwned>(&self, call: AgentCall, body: RequestBody) -> Result<T, AgentError> {
        promptly(async { decode(self.open(call, body).await?).await }).await
    }

    async fn open(&self, call: AgentCall, body: RequestBody) -> Result<Incoming, AgentError> {
        let request =
            http::Request::post(format!("http://agent{call}")).body(body).map_err(AgentError::silent)?;
        let response = self.sender.clone().send_request(request).await.map_err(AgentError::silent)?;
        if response.status() == http::StatusCode::OK {
            Ok(response.into_body())
        } else {
            Err(AgentError::Refused(decode(response.into_body()).await?))
        }
    }
}

/// An agent resets the stream of a read that fails. Any other error is its connection's.
fn broke_off(error: hyper::Error) -> AgentError {
    if error.source().and_then(|cause| cause.downcast_ref()).is_some_and(h2::Error::is_reset) {
        let message = "the read was interrupted inside the sandbox".to_owned();
        return AgentError::Refused(Refusal { kind: RefusalKind::File, message });
    }
    AgentError::silent(error)
}

async fn promptly<T>(call: impl Future<Output = Result<T, AgentError>>) -> Result<T, AgentError> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(AgentError::silent)?
}

async fn decode<T: DeserializeOwned>(body: Incoming) -> Result<T, AgentError> {
    let bytes = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(AgentError::silent)?.to_bytes();
    // The parser's own message could quote the guest's bytes into a log.
    serde_json::from_slice(&bytes).map_err(|_| AgentError::silent("its answer is malformed"))
}

/// A message as one line of JSON.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message has only text for keys");
    line.push(b'\n');
    line
}

fn whole(bytes: Vec<u8>) -> RequestBody {
    Full::from(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> RequestBody {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

//! A terminal's WebSocket, in Vercel's interactive protocol.
//!
//! The protocol has no message for a failure, and Vercel's command line takes a bare close for success.
//! So a failure is shown as output, and followed by an exit code as `ssh` or a shell would give.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use forkyard_protocol::defuse;
use forkyard_sandbox::{TerminalFrame, TerminalInput, TerminalOutput, TerminalPermit, Terminals};
use forkyard_share::Budget;
use forkyard_wire::{
    ApiError, Code, MAX_JSON_BYTES, SessionId, TerminalEvent, TerminalRequest, TerminalSize,
};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use crate::auth::Audited;
use crate::connection::ClientConnection;
use crate::error::Failure;
use crate::extract::{self, Path, Query};
use crate::link;

pub const ROUTE: &str = "/forkyard/v1/sessions/{sessionId}/terminal";

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A silent terminal is pinged this often, which keeps proxies open and shows up a client that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long a client has to answer a close, or to read the last output once its session or its key has gone.
const LINGER: Duration = Duration::from_secs(10);

const READ_BUFFER_BYTES: usize = 16 * 1024;

const EXIT_NOT_FOUND: u8 = 127;
const EXIT_KILLED: u8 = 137;
const EXIT_FAILED: u8 = 255;

type Sink = SplitSink<WebSocket, Message>;
type MessageSource = SplitStream<WebSocket>;

/// Why a terminal ends without its program's own exit code.
enum Broken {
    ClientGone,
    Refused(ApiError),
}

impl From<ApiError> for Broken {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

enum Input {
    Keys(Bytes),
    Request(TerminalRequest),
}

#[derive(Deserialize)]
pub struct Token {
    token: String,
}

/// The token stands in for a key, which a browser's WebSocket could not send.
pub async fn upgrade(
    State(budget): State<Budget>,
    State(terminals): State<Arc<Terminals>>,
    Extension(trail): Audited,
    Extension(connection): Extension<ClientConnection>,
    Path(session): Path<SessionId>,
    Query(Token { token }): Query<Token>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Failure> {
    let permit = terminals.redeem(&session, &token).await?;
    trail.by_holder_of(permit.project(), permit.actor()).await?;
    let upgrade = upgrade.map_err(|_| Code::BadRequest.because("This route takes only a WebSocket."))?;
    connection.charge(&budget.account(permit.project()).part("terminals"))?;
    connection.expect_messages();
    let project = [(link::PROJECT, permit.project().to_string())];
    let upgrade = upgrade.read_buffer_size(READ_BUFFER_BYTES);
    let response = upgrade.max_frame_size(MAX_JSON_BYTES).max_message_size(MAX_JSON_BYTES).on_upgrade(
        |socket| async move {
            tokio::select! {
                _ = serve(socket, &permit) => {}
                () = async { permit.lost().await; sleep(LINGER).await } => {}
            }
        },
    );
    Ok((project, response).into_response())
}

async fn serve(socket: WebSocket, permit: &TerminalPermit) -> Result<(), axum::Error> {
    let (mut sink, mut source) = socket.split();
    let outcome = tokio::select! {
        biased;
        refusal = permit.revoked() => Err(refusal.into()),
        outcome = run(&mut sink, &mut source, permit) => outcome,
    };
    let code = match outcome {
        Ok(code) => code,
        // This sends the answer to the client's close.
        Err(Broken::ClientGone) => return sink.close().await,
        Err(Broken::Refused(error)) => {
            sink.send(Message::binary(format!("forkyard: {}\r\n", defuse(&error.message)))).await?;
            match error.code {
                Code::ExecutableNotFound => EXIT_NOT_FOUND,
                Code::SandboxStreamClosed => EXIT_KILLED,
                _ => EXIT_FAILED,
            }
        }
    };
    let exit = serde_json::to_string(&TerminalEvent::Exit { code }).expect("a number always serialises");
    sink.send(Message::text(exit)).await?;
    sink.send(Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }))).await?;
    // Closing with input unread would reset the connection, and the client could lose the last output.
    let _ = timeout(LINGER, async { while let Some(Ok(_)) = source.next().await {} }).await;
    Ok(())
}

async fn run(sink: &mut Sink, source: &mut MessageSource, permit: &TerminalPermit) -> Result<u8, Broken> {
    let first = timeout(START_TIMEOUT, receive(source)).await.ok().transpose()?;
    let Some(Input::Request(TerminalRequest::Start(start))) = first else {
        return Err(Code::BadRequest.because("The first message must be a `start`, within a minute.").into());
    };
    let size = TerminalSize { cols: start.cols, rows: start.rows }.or_default();
    let (input, output) = permit.start(start.into_command()?, size).await?;
    // Neither direction may wait for the other: a program can refuse to read until it has written.
    tokio::select! {
        code = show(output, sink) => code,
        Err(broken) = type_in(source, input) => Err(broken),
    }
}

async fn show(mut output: TerminalOutput, sink: &mut Sink) -> Result<u8, Broken> {
    loop {
        let message = match timeout(KEEP_ALIVE, output.next()).await.ok().transpose()? {
            Some(TerminalFrame::Output(bytes)) => Message::Binary(bytes),
            Some(TerminalFrame::Exit(code)) => return Ok(code),
            None => Message::Ping(Bytes::new()),
        };
        sink.send(message).await.map_err(|_| Broken::ClientGone)?;
    }
}

async fn type_in(source: &mut MessageSource, mut input: TerminalInput<'_>) -> Result<(), Broken> {
    loop {
        match receive(source).await? {
            Input::Keys(keys) => input.write(&keys).await,
            Input::Request(TerminalRequest::Resize(size)) => input.resize(size.or_default()).await?,
            Input::Request(TerminalRequest::Start(_)) => {
                return Err(Code::BadRequest.because("This terminal has had its `start`.").into());
            }
        }
    }
}

async fn receive(source: &mut MessageSource) -> Result<Input, Broken> {
    loop {
        match source.next().await {
            Some(Ok(Message::Binary(keys))) => return Ok(Input::Keys(keys)),
            Some(Ok(Message::Text(json))) => return Ok(Input::Request(extract::parse(json.as_bytes())?)),
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            Some(Ok(Message::Close(_))) | None => return Err(Broken::ClientGone),
            Some(Err(error)) => return Err(ApiError::invalid("message", error).into()),
        }
    }
}

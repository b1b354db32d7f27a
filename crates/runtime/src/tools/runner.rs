//! Running a tool, for one answer or for a stream of frames.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{During, Guard, Result, log_failure, refuse};
use forkyard_model::{ApiError, Code, MAX_IMAGE_BYTES, ProjectId};
use forkyard_protocol::Slot;
use forkyard_protocol::agent::{MAX_ANSWER_BYTES, Refusal};
use forkyard_protocol::keeper::Tool;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::output::{READING, ToolFrame, ToolOutput, died, read_frame};
use super::turns::ToolTurns;
use crate::agent::{AgentError, line};
use crate::keeper::KeeperClient;
use crate::slots::Slots;

pub const TOOL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const CHUNK_BYTES: usize = 1024 * 1024;
/// How long a tool may take over one frame, and a caller over taking it.
const FRAME_TIMEOUT: Duration = Duration::from_secs(10 * 60);
#[derive(Clone, Copy, Debug)]
pub struct ToolBounds {
    pub max_bytes: u64,
    /// How long the answer's reader may take nothing.
    pub reader_timeout: Duration,
}

#[derive(Debug, new)]
pub struct ToolRunner {
    keeper: Arc<KeeperClient>,
    slots: Arc<Slots>,
    disk_limit: u64,
    #[new(default)]
    turns: ToolTurns,
}

impl ToolRunner {
    /// Runs a tool on `input` and gives its answer. Must not be dropped midway.
    pub async fn run<T: DeserializeOwned>(&self, tool: Tool, input: impl AsyncRead + Unpin) -> Result<T> {
        self.run_for(TOOL_TIMEOUT, tool, input).await
    }

    /// The same, for an input that can take longer to arrive.
    pub async fn run_for<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        tool: Tool,
        input: impl AsyncRead + Unpin,
    ) -> Result<T> {
        let slot = self.slots.take()?;
        let answer = match self.keeper.run_tool(slot, tool).await {
            Ok(socket) => {
                tokio::time::timeout(timeout, converse(socket, input)).await.during("wait for a tool")
            }
            Err(error) => Err(error),
        };
        self.keeper.halt(slot).await?;
        self.slots.give_back(slot);
        let answer: Result<T, Refusal> = serde_json::from_slice(&answer?).map_err(|_| died())?;
        Ok(answer.map_err(|refusal| ApiError::from(AgentError::Refused(refusal)))?)
    }

    pub fn start(
        self: &Arc<Self>,
        tool: Tool,
        question: &impl Serialize,
        volumes: impl Send + 'static,
    ) -> ToolOutput {
        let bounds = ToolBounds { max_bytes: self.max_download_bytes(), reader_timeout: FRAME_TIMEOUT };
        self.start_within(bounds, tool, question, volumes)
    }

    /// Starts a tool in a task of its own, which drops `volumes` once the tool has gone.
    ///
    /// The server does not wait for the task as it ends: the next one halts any slot that is left.
    pub fn start_within(
        self: &Arc<Self>,
        bounds: ToolBounds,
        tool: Tool,
        question: &impl Serialize,
        volumes: impl Send + 'static,
    ) -> ToolOutput {
        let (this, question) = (Arc::clone(self), line(question));
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let slot = match this.slots.take() {
                Ok(slot) => slot,
                Err(error) => return drop(sender.try_send(Err(error))),
            };
            if let Err(error) = this.relay(slot, tool, &question, bounds, &sender).await {
                let _ = sender.send_timeout(Err(error), bounds.reader_timeout).await;
            }
            drop(sender);
            if log_failure(this.keeper.halt(slot).await).is_some() {
                this.slots.give_back(slot);
            }
            drop(volumes);
        });
        ToolOutput(receiver)
    }

    async fn relay(
        &self,
        slot: Slot,
        tool: Tool,
        question: &[u8],
        ToolBounds { max_bytes, reader_timeout }: ToolBounds,
        sender: &mpsc::Sender<Result<ToolFrame>>,
    ) -> Result<()> {
        let mut socket = self.keeper.run_tool(slot, tool).await?;
        socket.write_all(question).await.during("ask a tool sandbox")?;
        let mut total = 0;
        loop {
            let frame = tokio::select! {
                frame = tokio::time::timeout(FRAME_TIMEOUT, read_frame(&mut socket)) => frame.during(READING)??,
                () = sender.closed() => return Ok(()),
            };
            let length = if let ToolFrame::Data(bytes) = &frame { bytes.len() as u64 } else { 0 };
            total += length;
            if total > max_bytes {
                return refuse(
                    Code::PayloadTooLarge,
                    format_args!("The files come to over {max_bytes} bytes."),
                );
            }
            if sender.send_timeout(Ok(frame), reader_timeout).await.is_err() || length == 0 {
                return Ok(());
            }
        }
    }

    /// Waits until the project may run one more tool sandbox, and keeps its place until the guard is dropped.
    pub async fn reserve(&self, project: &ProjectId) -> Result<Guard> {
        Ok(Guard::new((self.turns.take(project).await, self.slots.permit(project)?)))
    }

    /// The most that a tool may answer. Only sparse files can add up to more.
    pub fn max_download_bytes(&self) -> u64 {
        self.disk_limit.saturating_add(MAX_IMAGE_BYTES)
    }
}

/// A tool that refuses its input hangs up early, so errors on the socket are expected. What counts is
/// whether a whole answer arrived.
async fn converse(mut socket: UnixStream, input: impl AsyncRead + Unpin) -> Vec<u8> {
    let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK_BYTES, input), &mut socket).await;
    let _ = socket.shutdown().await;
    let mut answer = Vec::new();
    let _ = socket.take(MAX_ANSWER_BYTES as u64).read_to_end(&mut answer).await;
    answer
}

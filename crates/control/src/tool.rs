//! Tool sandboxes: whatever reads an image's or a stopped guest's files runs as a guest itself.

use std::time::Duration;

use forkyard_protocol::agent::{MAX_ANSWER_BYTES, Refusal};
use forkyard_protocol::keeper::Tool;
use forkyard_wire::{ApiError, Code};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::Control;
use crate::agent::Trouble;
use crate::error::{During, Result};

pub const PATIENCE: Duration = Duration::from_secs(30 * 60);
const CHUNK_BYTES: usize = 1024 * 1024;

impl Control {
    /// Runs a tool on `input` and gives its answer. Must not be dropped midway.
    pub(crate) async fn run_tool<T: DeserializeOwned>(
        &self,
        tool: Tool,
        input: impl AsyncRead + Unpin,
    ) -> Result<T> {
        self.run_tool_for(PATIENCE, tool, input).await
    }

    /// The same, for an input that can take longer to arrive.
    pub(crate) async fn run_tool_for<T: DeserializeOwned>(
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
        Ok(answer.map_err(|refusal| ApiError::from(Trouble::Refused(refusal)))?)
    }
}

/// The refusal for a tool that ended without its answer, which only the files that it reads can cause.
pub fn died() -> ApiError {
    Code::PayloadTooLarge
        .because("The files need more memory than a tool sandbox has. Ask for fewer at once.")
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

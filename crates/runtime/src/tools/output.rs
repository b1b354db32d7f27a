//! A reading tool's answer, passed on as fast as it is taken.

use bytes::Bytes;
use forkyard_common::{During, Result};
use forkyard_model::{ApiError, Code};
use forkyard_protocol::agent::{MAX_ANSWER_BYTES, Refusal};
use forkyard_protocol::inspect::{MAX_FRAME_BYTES, ReportEnd};
use forkyard_protocol::steers_display;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use crate::agent::AgentError;

pub const READING: &str = "read a tool sandbox's answer";

#[derive(Debug)]
pub enum ToolFrame {
    Data(Bytes),
    End(ReportEnd),
}

/// Bytes that end in an error unless they are whole. Dropping them ends the tool.
pub type Download = BoxStream<'static, Result<Bytes>>;

/// A tool's answer. Dropping it ends the tool.
#[derive(Debug)]
pub struct ToolOutput(pub mpsc::Receiver<Result<ToolFrame>>);

impl ToolOutput {
    pub async fn next(&mut self) -> Result<ToolFrame> {
        self.0.recv().await.ok_or("the caller took nothing for too long").during(READING)?
    }

    /// Waits for the first frame, so that a refusal comes before any of the reply.
    pub async fn download(mut self) -> Result<Download> {
        let first = self.next().await?;
        let bytes = stream::try_unfold((Some(first), self), async |(first, mut output)| {
            let frame = match first {
                Some(frame) => frame,
                None => output.next().await?,
            };
            Ok(match frame {
                ToolFrame::Data(bytes) => Some((bytes, (None, output))),
                ToolFrame::End(_) => None,
            })
        });
        Ok(bytes.boxed())
    }
}

pub async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> Result<ToolFrame> {
    let length = match socket.read_u32().await {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Err(died().into()),
        length => length.during(READING)? as usize,
    };
    if length > MAX_FRAME_BYTES {
        return Err("a frame is too long").during(READING);
    }
    if length > 0 {
        let mut bytes = vec![0; length];
        socket.read_exact(&mut bytes).await.during(READING)?;
        return Ok(ToolFrame::Data(bytes.into()));
    }
    let mut json = Vec::new();
    let mut rest = BufReader::new(socket.take(MAX_ANSWER_BYTES as u64));
    rest.read_until(b'\n', &mut json).await.during(READING)?;
    // The parser's own message could quote the guest's bytes into a log.
    let outcome: Result<ReportEnd, Refusal> =
        serde_json::from_slice(&json).or(Err("it is malformed")).during(READING)?;
    outcome.map(ToolFrame::End).map_err(|Refusal { kind, message }| {
        let message = message.replace(steers_display, "\u{fffd}");
        ApiError::from(AgentError::Refused(Refusal { kind, message })).into()
    })
}

/// The refusal for a tool that ended without its answer, which only the files that it reads can cause.
pub fn died() -> ApiError {
    Code::PayloadTooLarge
        .because("The files need more memory than a tool sandbox has. Ask for fewer at once.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &[u8] = b"\0\0\0\x02hi\0\0\0\0{\"Ok\":{\"truncated\":true}}";

    async fn read_all(mut answer: &[u8]) -> Result<(Vec<u8>, bool)> {
        let mut data = Vec::new();
        loop {
            match read_frame(&mut answer).await? {
                ToolFrame::Data(bytes) => data.extend(bytes),
                ToolFrame::End(ending) => return Ok((data, ending.truncated)),
            }
        }
    }

    #[tokio::test]
    async fn an_answer_that_is_cut_short_anywhere_is_an_error() {
        assert_eq!(read_all(WHOLE).await.unwrap(), (b"hi".to_vec(), true));
        for length in 0..WHOLE.len() {
            assert!(read_all(&WHOLE[..length]).await.is_err(), "{length}");
        }
    }

    #[tokio::test]
    async fn a_frame_is_refused_by_its_length_alone() {
        assert!(read_all(&[0xff; 4]).await.unwrap_err().chain().ends_with("a frame is too long"));
    }

    #[tokio::test]
    async fn a_refusal_cannot_steer_a_terminal() {
        let answer = b"\0\0\0\0{\"Err\":{\"kind\":\"File\",\"message\":\"\\u001b[2J\"}}\n";
        assert_eq!(read_all(answer).await.unwrap_err().to_string(), "\u{fffd}[2J");
    }
}

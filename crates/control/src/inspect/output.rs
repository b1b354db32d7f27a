//! Runs a reading tool, and passes on its frames as fast as they are taken.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forkyard_protocol::agent::{MAX_ANSWER_BYTES, Refusal};
use forkyard_protocol::inspect::{Ending, MAX_FRAME_BYTES};
use forkyard_protocol::keeper::Tool;
use forkyard_protocol::{Slot, steers_display};
use forkyard_wire::{ApiError, Code};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::Download;
use crate::Control;
use crate::agent::{Trouble, line};
use crate::error::{During, Result, log_failure, refuse};
use crate::tool;

/// How long a tool may take over one frame, and a caller over taking it.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
const READING: &str = "read a tool sandbox's answer";

#[derive(Debug)]
pub enum Frame {
    Data(Bytes),
    End(Ending),
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub max_bytes: u64,
    /// How long the answer's reader may take nothing.
    pub reader_timeout: Duration,
}

/// A tool's answer. Dropping it ends the tool.
pub struct Output(pub(super) mpsc::Receiver<Result<Frame>>);

impl Output {
    pub async fn next(&mut self) -> Result<Frame> {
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
                Frame::Data(bytes) => Some((bytes, (None, output))),
                Frame::End(_) => None,
            })
        });
        Ok(bytes.boxed())
    }
}

impl Control {
    pub(super) fn start_tool(
        self: &Arc<Self>,
        tool: Tool,
        question: &impl Serialize,
        volumes: impl Send + 'static,
    ) -> Output {
        let bounds = Bounds { max_bytes: self.max_download_bytes(), reader_timeout: PATIENCE };
        self.start_tool_within(bounds, tool, question, volumes)
    }

    /// Starts a tool in a task of its own, which drops `volumes` once the tool has gone.
    ///
    /// The server does not wait for the task as it ends: the next one halts any slot that is left.
    pub(crate) fn start_tool_within(
        self: &Arc<Self>,
        bounds: Bounds,
        tool: Tool,
        question: &impl Serialize,
        volumes: impl Send + 'static,
    ) -> Output {
        let (control, question) = (Arc::clone(self), line(question));
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let slot = match control.slots.take() {
                Ok(slot) => slot,
                Err(error) => return drop(sender.try_send(Err(error))),
            };
            if let Err(error) = control.relay(slot, tool, &question, bounds, &sender).await {
                let _ = sender.send_timeout(Err(error), bounds.reader_timeout).await;
            }
            drop(sender);
            if log_failure(control.keeper.halt(slot).await).is_some() {
                control.slots.give_back(slot);
            }
            drop(volumes);
        });
        Output(receiver)
    }

    async fn relay(
        &self,
        slot: Slot,
        tool: Tool,
        question: &[u8],
        Bounds { max_bytes, reader_timeout }: Bounds,
        sender: &mpsc::Sender<Result<Frame>>,
    ) -> Result<()> {
        let mut socket = self.keeper.run_tool(slot, tool).await?;
        socket.write_all(question).await.during("ask a tool sandbox")?;
        let mut total = 0;
        loop {
            let frame = tokio::select! {
                frame = tokio::time::timeout(PATIENCE, read_frame(&mut socket)) => frame.during(READING)??,
                () = sender.closed() => return Ok(()),
            };
            let length = if let Frame::Data(bytes) = &frame { bytes.len() as u64 } else { 0 };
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
}

pub(super) async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> Result<Frame> {
    let length = match socket.read_u32().await {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Err(tool::died().into()),
        length => length.during(READING)? as usize,
    };
    if length > MAX_FRAME_BYTES {
        return Err("a frame is too long").during(READING);
    }
    if length > 0 {
        let mut bytes = vec![0; length];
        socket.read_exact(&mut bytes).await.during(READING)?;
        return Ok(Frame::Data(bytes.into()));
    }
    let mut json = Vec::new();
    let mut rest = BufReader::new(socket.take(MAX_ANSWER_BYTES as u64));
    rest.read_until(b'\n', &mut json).await.during(READING)?;
    // The parser's own message could quote the guest's bytes into a log.
    let outcome: Result<Ending, Refusal> =
        serde_json::from_slice(&json).or(Err("it is malformed")).during(READING)?;
    outcome.map(Frame::End).map_err(|Refusal { kind, message }| {
        let message = message.replace(steers_display, "\u{fffd}");
        ApiError::from(Trouble::Refused(Refusal { kind, message })).into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &[u8] = b"\0\0\0\x02hi\0\0\0\0{\"Ok\":{\"truncated\":true}}";

    async fn read_all(mut answer: &[u8]) -> Result<(Vec<u8>, bool)> {
        let mut data = Vec::new();
        loop {
            match read_frame(&mut answer).await? {
                Frame::Data(bytes) => data.extend(bytes),
                Frame::End(ending) => return Ok((data, ending.truncated)),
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

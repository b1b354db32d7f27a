//! A command's log as it arrives from the agent, cut into whole, well-formed frames.

use bytes::{Buf, Bytes, BytesMut};
use forkyard_common::Result;
use forkyard_model::CommandId;
use forkyard_protocol::log::{End, Frame, Malformed};
use futures_util::{FutureExt, StreamExt};
use http_body_util::BodyDataStream;
use hyper::body::Incoming;
use tokio::sync::watch;

use crate::agent::{AgentClient, AgentError};

/// What has already arrived is gathered up to this size, to make fewer and larger writes.
const BATCH_BYTES: usize = 256 * 1024;

#[derive(Debug)]
pub struct CommandLog {
    chunks: BodyDataStream<Incoming>,
    buffer: BytesMut,
    /// The offset just past what [`Self::next`] has given out.
    offset: u64,
    acknowledged: watch::Sender<u64>,
    /// Why the stream ended, once it has. What arrived before that is still given out.
    broken: Option<AgentError>,
}

impl CommandLog {
    pub async fn open(agent: &AgentClient, command: &CommandId, offset: u64) -> Result<Self, AgentError> {
        let (acknowledged, offsets) = watch::channel(offset);
        let chunks = agent.follow(command, offsets).await?;
        Ok(Self { chunks, buffer: BytesMut::new(), offset, acknowledged, broken: None })
    }

    /// The next output frames, still encoded, and the command's end if it follows them. Cancelling loses none.
    pub async fn next(&mut self) -> Result<(Bytes, Option<End>), AgentError> {
        loop {
            let (output, end) = scan(&self.buffer).map_err(AgentError::silent)?;
            if output > 0 || end.is_some() {
                let frames = self.buffer.split_to(output).freeze();
                let end_bytes = end.map_or(0, |(_, bytes)| bytes);
                self.buffer.advance(end_bytes);
                self.offset += (output + end_bytes) as u64;
                return Ok((frames, end.map(|(end, _)| end)));
            }
            if let Some(error) = self.broken.take() {
                return Err(error);
            }
            self.receive().await;
        }
    }

    /// Lets the agent forget all that has been given out.
    pub fn acknowledge(&self) {
        self.acknowledged.send_replace(self.offset);
    }

    /// Gives up the memory in which earlier frames arrived.
    pub fn shrink(&mut self) {
        self.buffer = BytesMut::from(&*self.buffer);
    }

    async fn receive(&mut self) {
        let mut arrived = Some(self.chunks.next().await);
        while let Some(chunk) = arrived {
            match chunk {
                Some(Ok(chunk)) => self.buffer.extend_from_slice(&chunk),
                Some(Err(error)) => self.broken = Some(AgentError::silent(error)),
                None => self.broken = Some(AgentError::silent("the log has no end")),
            }
            let wanted = self.broken.is_none() && self.buffer.len() < BATCH_BYTES;
            arrived = if wanted { self.chunks.next().now_or_never() } else { None };
        }
    }
}

/// How many bytes of whole output frames `log` starts with, and the end, with its size, if it is next.
pub fn scan(log: &[u8]) -> Result<(usize, Option<(End, usize)>), Malformed> {
    let mut output = 0;
    loop {
        match Frame::decode(&log[output..])? {
            Some((Frame::End(end), size)) => return Ok((output, Some((end, size)))),
            Some((_, size)) => output += size,
            None => return Ok((output, None)),
        }
    }
}

/// The frames in bytes that [`scan`] has passed.
pub fn frames(mut log: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let (frame, size) = Frame::decode(log).ok()??;
        log = &log[size..];
        Some(frame)
    })
}

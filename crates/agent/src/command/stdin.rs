//! Delivers each byte of a command's input exactly once, however requests overlap or are repeated.

use std::cell::Cell;
use std::time::Duration;

use forkyard_protocol::agent::{RefusalKind, Stdin, StdinProgress};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Sender;
use tokio::sync::Mutex;

use crate::refusal::{Result, cannot, refuse};

pub struct StdinPipe {
    /// Empty once closed. Requests take turns in the order of their arrival.
    pipe: Mutex<Option<Sender>>,
    total: Cell<u64>,
}

impl StdinPipe {
    pub fn new(pipe: Sender) -> Self {
        Self { pipe: Mutex::new(Some(pipe)), total: Cell::new(0) }
    }

    pub async fn close(&self) {
        self.pipe.lock().await.take();
    }

    pub async fn feed(&self, request: Stdin, bytes: impl AsyncBufRead + Unpin) -> Result<StdinProgress> {
        let timeout = Duration::from_millis(request.timeout_ms);
        let delivered = tokio::time::timeout(timeout, self.deliver(request, bytes)).await.ok().transpose()?;
        Ok(StdinProgress { total: self.total.get(), stalled: delivered.is_none() })
    }

    /// The total is exact at every point where this can be cancelled.
    async fn deliver(&self, request: Stdin, mut bytes: impl AsyncBufRead + Unpin) -> Result<()> {
        if request.offset.is_none() && !request.close && next(&mut bytes).await?.is_empty() {
            // A question about the total need not wait behind a stalled write.
            return Ok(());
        }
        let mut pipe = self.pipe.lock().await;
        let total = self.total.get();
        let mismatch = |what, position| {
            let message = format!("{what} is at offset {position}, but {total} bytes have been written");
            refuse(RefusalKind::StdinOffset, message)
        };
        let mut position = request.offset.unwrap_or(total);
        if position > total {
            return Err(mismatch("the data", position));
        }
        while let chunk @ [_, ..] = next(&mut bytes).await? {
            let count = match total.saturating_sub(position) {
                0 => self.write(pipe.as_mut(), chunk).await?,
                repeated => chunk.len().min(usize::try_from(repeated).unwrap_or(usize::MAX)),
            };
            bytes.consume(count);
            position += count as u64;
        }
        if request.close {
            if position < total {
                return Err(mismatch("the close", position));
            }
            *pipe = None;
        }
        Ok(())
    }

    async fn write(&self, pipe: Option<&mut Sender>, chunk: &[u8]) -> Result<usize> {
        let pipe = pipe.ok_or_else(|| refuse(RefusalKind::StdinUnavailable, "stdin is closed"))?;
        let written = pipe.write(chunk).await;
        let count =
            written.map_err(|error| cannot(RefusalKind::StdinUnavailable, "write to stdin", error))?;
        self.total.update(|total| total + count as u64);
        Ok(count)
    }
}

async fn next(bytes: &mut (impl AsyncBufRead + Unpin)) -> Result<&[u8]> {
    bytes.fill_buf().await.map_err(|error| cannot(RefusalKind::Invalid, "read the request", error))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::unix::pipe::{self, Receiver};

    use super::*;

    const TIMEOUT_MS: u64 = 60_000;

    fn input() -> (StdinPipe, Receiver) {
        let (sender, receiver) = pipe::pipe().unwrap();
        (StdinPipe::new(sender), receiver)
    }

    async fn feed(
        input: &StdinPipe,
        offset: Option<u64>,
        bytes: &[u8],
        close: bool,
    ) -> std::result::Result<u64, RefusalKind> {
        let progress = input.feed(Stdin { offset, close, timeout_ms: TIMEOUT_MS }, bytes).await;
        progress.map(|progress| progress.total).map_err(|refusal| refusal.kind)
    }

    async fn read(mut receiver: Receiver) -> Vec<u8> {
        let mut bytes = Vec::new();
        receiver.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    #[tokio::test]
    async fn offsets_skip_what_was_delivered_and_refuse_gaps() {
        let (input, receiver) = input();
        assert_eq!(feed(&input, None, b"", false).await, Ok(0));
        assert_eq!(feed(&input, Some(0), b"abc", false).await, Ok(3));
        assert_eq!(feed(&input, Some(1), b"bcd", false).await, Ok(4));
        assert_eq!(feed(&input, None, b"e", false).await, Ok(5));
        assert_eq!(feed(&input, Some(6), b"g", false).await, Err(RefusalKind::StdinOffset));
        assert_eq!(feed(&input, Some(0), b"ab", true).await, Err(RefusalKind::StdinOffset));
        for _ in 0..2 {
            assert_eq!(feed(&input, Some(5), b"f", true).await, Ok(6));
        }
        assert_eq!(feed(&input, Some(0), b"ab", false).await, Ok(6));
        assert_eq!(feed(&input, None, b"g", false).await, Err(RefusalKind::StdinUnavailable));
        assert_eq!(read(receiver).await, b"abcdef");
    }

    #[tokio::test]
    async fn a_stalled_write_is_finished_by_concurrent_repeats() {
        let (input, receiver) = input();
        let bytes: Vec<u8> = (0..=250).cycle().take(4 << 20).collect();
        let impatient = Stdin { offset: Some(0), close: true, timeout_ms: 10 };
        let progress = input.feed(impatient, bytes.as_slice()).await.unwrap();
        assert!(progress.stalled && progress.total < 4 << 20);

        let repeat = || feed(&input, Some(0), &bytes, true);
        let (first, second, received) = tokio::join!(repeat(), repeat(), read(receiver));
        assert_eq!((first, second), (Ok(4 << 20), Ok(4 << 20)));
        assert!(received == bytes);
    }

    #[tokio::test]
    async fn an_input_that_nobody_reads_is_unavailable() {
        let (input, _) = input();
        assert_eq!(feed(&input, None, b"a", false).await, Err(RefusalKind::StdinUnavailable));
    }
}

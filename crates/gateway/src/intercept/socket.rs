//! The guest's socket as rustls sees it: from its first byte again, counted, and held to the bandwidth.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::record::FlowRecord;
use crate::relay;

pub struct Metered {
    stream: TcpStream,
    replay: Bytes,
    record: Arc<FlowRecord>,
    read_pause: Pause,
    write_pause: Pause,
}

#[derive(Default)]
struct Pause(Option<Pin<Box<Sleep>>>);

impl Pause {
    fn until(time: Option<Instant>) -> Self {
        Self(time.map(|time| Box::pin(sleep_until(time))))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().map_or(Poll::Ready(()), |sleep| sleep.as_mut().poll(context))
    }
}

impl Metered {
    pub fn new(stream: TcpStream, replay: Vec<u8>, record: Arc<FlowRecord>) -> Self {
        Self {
            stream,
            replay: replay.into(),
            record,
            read_pause: Pause::default(),
            write_pause: Pause::default(),
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.read_pause.poll(context));
        let room = buffer.remaining();
        if self.replay.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        } else {
            let length = room.min(self.replay.len());
            buffer.put_slice(&self.replay[..length]);
            self.replay.advance(length);
        }
        self.read_pause = Pause::until(self.record.sent.count(room - buffer.remaining()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.write_pause.poll(context));
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, slices))?;
        self.write_pause = Pause::until(self.record.received.count(written));
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Only an orderly end comes this way. Any other resets the guest, so a cut body never looks whole.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        relay::allow_graceful_close(&self.stream)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

//! The line: one lasting byte stream between a monitor and its agent, which carries the server's
//! connections one after another.
//!
//! A serial port has no connections, and a restarted server may have broken off anywhere. So the bytes
//! travel in frames, and an empty frame is a *break*: the monitor sends one before each new connection,
//! the agent answers with its own, and whatever came before either belongs to the last connection.

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::io::ReaderStream;

pub const FRAME_BYTES: usize = 128 * 1024;

/// A call that is dropped leaves no frame half read or half written.
pub struct Line {
    incoming: FramedRead<Receiver, LengthDelimitedCodec>,
    outgoing: FramedWrite<Sender, LengthDelimitedCodec>,
}

impl Line {
    /// Takes a socket or a serial port.
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        let mut frames = LengthDelimitedCodec::builder();
        frames.max_frame_length(FRAME_BYTES);
        Ok(Self {
            incoming: frames.new_read(Receiver::from_owned_fd_unchecked(descriptor.try_clone()?)?),
            outgoing: frames.new_write(Sender::from_owned_fd_unchecked(descriptor)?),
        })
    }

    /// The monitor's way to begin a connection: sends a break, and drops all that comes before the answer.
    pub async fn call(&mut self) -> io::Result<()> {
        tokio::try_join!(self.outgoing.send(Bytes::new()), deliver(&mut self.incoming, tokio::io::sink()))
            .map(drop)
    }

    /// Waits for the first call.
    pub async fn wait(&mut self) -> io::Result<()> {
        deliver(&mut self.incoming, tokio::io::sink()).await
    }

    pub async fn answer(&mut self) -> io::Result<()> {
        self.outgoing.send(Bytes::new()).await
    }

    /// Carries `connection` until a break comes, however much sooner the connection ends.
    pub async fn carry(&mut self, connection: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(connection);
        let send = async {
            let mut chunks = ReaderStream::with_capacity(reader, FRAME_BYTES);
            while let Some(Ok(mut chunk)) = chunks.next().await {
                while !chunk.is_empty() {
                    self.outgoing.send(chunk.split_to(chunk.len().min(FRAME_BYTES))).await?;
                }
            }
            pending().await
        };
        tokio::select! {
            failed = send => failed,
            ended = deliver(&mut self.incoming, writer) => ended,
        }
    }
}

/// Hands frames on up to the next break.
async fn deliver(
    frames: &mut FramedRead<Receiver, LengthDelimitedCodec>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        let frame = frames.try_next().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        if frame.is_empty() {
            return Ok(());
        }
        // A connection that has ended takes nothing more, and the line must still be read.
        let _ = writer.write_all(&frame).await;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use tokio::io::AsyncReadExt;

    use super::*;

    fn pair() -> (Line, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        (Line::new(near.into()).unwrap(), far)
    }

    #[tokio::test]
    async fn a_connection_that_is_cut_amid_a_flood_leaves_nothing_in_the_next() {
        let (mut monitor, far) = pair();
        let mut agent = Line::new(far.into()).unwrap();
        let floods = async {
            agent.wait().await?;
            for mark in 0.. {
                agent.answer().await?;
                agent.carry(tokio::io::join(tokio::io::repeat(mark), tokio::io::sink())).await?;
            }
            io::Result::Ok(())
        };
        let connections = async {
            for (mark, length) in (0..).zip([1, FRAME_BYTES - 1, 3 * FRAME_BYTES + 7, 2]) {
                monitor.call().await.unwrap();
                let (mut server, connection) = tokio::io::duplex(1000);
                let mut received = vec![u8::MAX; length];
                tokio::select! {
                    ended = monitor.carry(connection) => panic!("{ended:?}"),
                    read = server.read_exact(&mut received) => read.unwrap(),
                };
                assert_eq!(received, vec![mark; length]);
            }
        };
        tokio::select! {
            ended = floods => panic!("{ended:?}"),
            () = connections => {}
        }
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused_before_it_is_read() {
        let (mut monitor, mut far) = pair();
        io::Write::write_all(&mut far, &u32::MAX.to_be_bytes()).unwrap();
        assert_eq!(monitor.call().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}

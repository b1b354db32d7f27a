//! The line: one lasting byte stream between a monitor and its agent, which carries the server's
//! connections one after another.
//!
//! A serial port has no connections, and a restarted server may have broken off anywhere. So the bytes
//! travel in frames, and an empty frame is a *break*: the monitor sends one before each new connection,
//! the agent answers with its own, and whatever came before either belongs to the last connection.
//!
//! A restored agent has another monitor, so no frame may be under way when its memory is saved. The monitor
//! sends a *hold* with a number, the agent echoes it, and both are silent until the number is zero again.
//! Saved agents speak this for good, so a kind of frame can be added but none changed.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{SinkExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::watch;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

pub const FRAME_BYTES: usize = 128 * 1024;
/// The first byte of a frame.
const DATA: u8 = 0;
const HOLD: u8 = 1;

/// A call that is dropped leaves no frame half read or half written.
pub struct Line {
    incoming: FramedRead<Receiver, LengthDelimitedCodec>,
    outgoing: FramedWrite<Sender, LengthDelimitedCodec>,
    hold_to_send: watch::Receiver<u32>,
    hold_received: watch::Sender<u32>,
}

/// The monitor's way to silence its line.
#[derive(Default)]
pub struct LineHold {
    asked: watch::Sender<u32>,
    echoed: watch::Sender<u32>,
    count: Cell<u32>,
}

/// The line is silent until this is dropped.
pub struct HeldLine<'a>(&'a LineHold);

impl LineHold {
    pub async fn take(&self) -> HeldLine<'_> {
        self.count.update(|count| count + 1);
        self.asked.send_replace(self.count.get());
        let held = HeldLine(self);
        drop(self.echoed.subscribe().wait_for(|echoed| *echoed == self.count.get()).await);
        held
    }
}

impl Drop for HeldLine<'_> {
    fn drop(&mut self) {
        self.0.asked.send_replace(0);
    }
}

impl Line {
    pub fn of_monitor(socket: OwnedFd, hold: &LineHold) -> io::Result<Self> {
        Self::new(socket, hold.asked.subscribe(), hold.echoed.clone())
    }

    /// Takes a socket or a serial port.
    pub fn of_agent(descriptor: OwnedFd) -> io::Result<Self> {
        let (received, echo) = watch::channel(0);
        Self::new(descriptor, echo, received)
    }

    fn new(
        descriptor: OwnedFd,
        hold_to_send: watch::Receiver<u32>,
        hold_received: watch::Sender<u32>,
    ) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        let mut frames = LengthDelimitedCodec::builder();
        frames.max_frame_length(FRAME_BYTES);
        Ok(Self {
            incoming: frames.new_read(Receiver::from_owned_fd_unchecked(descriptor.try_clone()?)?),
            outgoing: frames.new_write(Sender::from_owned_fd_unchecked(descriptor)?),
            hold_to_send,
            hold_received,
        })
    }

    /// The monitor's way to begin a connection: sends a break, and drops all that comes before the answer.
    pub async fn call(&mut self) -> io::Result<()> {
        let answered = deliver(&mut self.incoming, &self.hold_received, tokio::io::sink());
        tokio::try_join!(self.outgoing.send(Bytes::new()), answered).map(drop)
    }

    /// Waits for the first call.
    pub async fn wait(&mut self) -> io::Result<()> {
        deliver(&mut self.incoming, &self.hold_received, tokio::io::sink()).await
    }

    pub async fn answer(&mut self) -> io::Result<()> {
        self.outgoing.send(Bytes::new()).await
    }

    /// Carries `connection` until a break comes, however much sooner the connection ends.
    pub async fn carry(&mut self, connection: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (mut reader, writer) = tokio::io::split(connection);
        let send = async {
            let (mut buffer, mut hold, mut is_open) = (BytesMut::new(), 0, true);
            loop {
                buffer.clear();
                buffer.reserve(FRAME_BYTES);
                buffer.put_u8(DATA);
                let mut room = (&mut buffer).limit(FRAME_BYTES - 1);
                let changed = async { self.hold_to_send.wait_for(|new| *new != hold).await.map(|new| *new) };
                let frame = tokio::select! {
                    biased;
                    changed = changed => {
                        hold = changed.map_err(io::Error::other)?;
                        [&[HOLD][..], &hold.to_be_bytes()].concat().into()
                    }
                    read = reader.read_buf(&mut room), if is_open && hold == 0 => {
                        is_open = read.is_ok_and(|count| count > 0);
                        buffer.split().freeze()
                    }
                };
                self.outgoing.send(frame).await?;
            }
        };
        tokio::select! {
            failed = send => failed,
            ended = deliver(&mut self.incoming, &self.hold_received, writer) => ended,
        }
    }
}

/// Hands frames on up to the next break, which also ends a hold.
async fn deliver(
    frames: &mut FramedRead<Receiver, LengthDelimitedCodec>,
    hold: &watch::Sender<u32>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        match *frames.try_next().await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            [] => {
                hold.send_replace(0);
                return Ok(());
            }
            // A connection that has ended takes nothing more, and the line must still be read.
            [DATA, ref bytes @ ..] => drop(writer.write_all(bytes).await),
            [HOLD, a, b, c, d] => drop(hold.send_replace(u32::from_be_bytes([a, b, c, d]))),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use tokio::io::AsyncReadExt;

    use super::*;

    fn pair(hold: &LineHold) -> (Line, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        (Line::of_monitor(near.into(), hold).unwrap(), far)
    }

    #[tokio::test]
    async fn a_connection_that_is_cut_amid_a_flood_leaves_nothing_in_the_next() {
        let hold = LineHold::default();
        let (mut monitor, far) = pair(&hold);
        let mut agent = Line::of_agent(far.into()).unwrap();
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
    async fn a_line_that_is_held_amid_a_flood_can_pass_to_another_monitor() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut agent = Line::of_agent(far.into()).unwrap();
        let floods = async {
            agent.wait().await?;
            loop {
                agent.answer().await?;
                agent.carry(tokio::io::join(tokio::io::repeat(7), tokio::io::sink())).await?;
            }
        };
        let monitors = async {
            for _ in 0..20 {
                let hold = LineHold::default();
                let mut monitor = Line::of_monitor(near.try_clone().unwrap().into(), &hold).unwrap();
                monitor.call().await.unwrap();
                let hold_twice = async {
                    drop(hold.take().await);
                    tokio::task::yield_now().await;
                    hold.take().await
                };
                tokio::select! {
                    ended = monitor.carry(tokio::io::join(tokio::io::repeat(9), tokio::io::sink())) => panic!("{ended:?}"),
                    _ = hold_twice => assert!(monitor.incoming.read_buffer().is_empty() && monitor.outgoing.write_buffer().is_empty()),
                }
                assert_eq!(rustix::io::ioctl_fionread(&near), Ok(0));
            }
        };
        tokio::select! {
            ended = floods => panic!("{:?}", io::Result::<()>::err(ended)),
            () = monitors => {}
        }
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused_before_it_is_read() {
        let (mut monitor, mut far) = pair(&LineHold::default());
        io::Write::write_all(&mut far, &u32::MAX.to_be_bytes()).unwrap();
        assert_eq!(monitor.call().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}

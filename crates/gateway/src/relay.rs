//! Joining two TCP connections.
//!
//! Each side sees the other's end as it was: a half-close as a half-close, and anything abrupt, the
//! server's own death included, as a reset. A cut stream never looks complete.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{self, Either};
use rustix::io::Errno;
use rustix::net::{Shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::meter::Meter;

/// Messages up to this size are copied. Behind a longer one, data moves through a pipe.
const COPY_SIZE: usize = 2048;
/// The most that moves in one step, and the size asked of each pipe.
const SPLICE_SIZE: usize = 256 << 10;
/// How long the last words of a side that has gone, such as an early HTTP error, have to be delivered.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// A guest's own probes end at the gateway, so it probes in the guest's place.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
/// What is asked for each buffer that is kept small. The kernel doubles it.
const SMALL_BUFFER_SIZE: usize = 192 << 10;

/// Sets a socket up to be joined. From now on, closing it discards unsent data and resets the peer.
pub fn prepare(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_linger(stream, Some(Duration::ZERO))?;
    // The sender has already decided what to batch.
    sockopt::set_tcp_nodelay(stream, true)?;
    sockopt::set_socket_oobinline(stream, true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    Ok(sockopt::set_tcp_keepidle(stream, KEEPALIVE_IDLE)?)
}

/// Keeps a socket's buffers from growing to megabytes, at some cost in speed. They count against the
/// host's memory for TCP, and not against any sandbox.
pub fn shrink_buffers(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_send_buffer_size(stream, SMALL_BUFFER_SIZE)?;
    Ok(sockopt::set_socket_recv_buffer_size(stream, SMALL_BUFFER_SIZE)?)
}

/// Lets a prepared socket send what it still holds after it is closed.
pub fn allow_graceful_close(stream: &TcpStream) -> io::Result<()> {
    Ok(sockopt::set_socket_linger(stream, None)?)
}

/// Relays in both directions until both have ended, metering the bytes that leave each socket's peer.
pub async fn join(
    one: &TcpStream,
    other: &TcpStream,
    from_one: &Meter,
    from_other: &Meter,
) -> io::Result<()> {
    let forth = pin!(Direction { from: one, to: other, meter: from_one }.run());
    let back = pin!(Direction { from: other, to: one, meter: from_other }.run());
    let (Either::Left((first, second)) | Either::Right((first, second))) = future::select(forth, back).await;
    let outcome = match first {
        Ok(()) => second.await,
        Err(FailedSide::Receiver(_)) => tokio::time::timeout(DRAIN_TIMEOUT, second).await?.and(first),
        Err(FailedSide::Sender(_)) => first,
    };
    outcome.map_err(|(FailedSide::Sender(error) | FailedSide::Receiver(error))| error)?;
    allow_graceful_close(one)?;
    allow_graceful_close(other)
}

/// The side of a direction that failed.
enum FailedSide {
    Sender(io::Error),
    Receiver(io::Error),
}

struct Direction<'a> {
    from: &'a TcpStream,
    to: &'a TcpStream,
    meter: &'a Meter,
}

impl Direction<'_> {
    /// An idle direction holds no pipe. The plain read also steps over urgent data, at which `splice` stops.
    async fn run(self) -> Result<(), FailedSide> {
        let mut buffer = [0; COPY_SIZE];
        loop {
            let length = self.read(&mut buffer).await?;
            if length == 0 {
                return rustix::net::shutdown(self.to, Shutdown::Write)
                    .map_err(|error| FailedSide::Receiver(error.into()));
            }
            self.write(length, |left| rustix::io::write(self.to, &buffer[length - left..length])).await?;
            if length == COPY_SIZE {
                self.splice_what_is_waiting().await?;
            }
        }
    }

    /// Also watches the receiver, or a silent sender would hold the flow open after it had gone.
    async fn read(&self, buffer: &mut [u8]) -> Result<usize, FailedSide> {
        let read = self.from.async_io(Interest::READABLE, || Ok(rustix::io::read(self.from, &mut *buffer)?));
        tokio::select! {
            biased;
            length = read => length.map_err(FailedSide::Sender),
            _ = self.to.ready(Interest::ERROR) => Err(FailedSide::Receiver(io::ErrorKind::ConnectionReset.into())),
        }
    }

    async fn splice_what_is_waiting(&self) -> Result<(), FailedSide> {
        let (exit, entrance) =
            rustix::pipe::pipe_with(PipeFlags::CLOEXEC).map_err(|error| FailedSide::Sender(error.into()))?;
        // Past the kernel's allowance of pipe memory this fails, and the small pipe is only slower.
        _ = rustix::pipe::fcntl_setpipe_size(&entrance, SPLICE_SIZE);
        loop {
            let length = match rustix::pipe::splice(
                self.from,
                None,
                &entrance,
                None,
                SPLICE_SIZE,
                SpliceFlags::NONBLOCK,
            ) {
                Ok(0) | Err(Errno::AGAIN) => return Ok(()),
                Ok(length) => length,
                Err(error) => return Err(FailedSide::Sender(error.into())),
            };
            self.write(length, |left| {
                rustix::pipe::splice(&exit, None, self.to, None, left, SpliceFlags::NONBLOCK)
            })
            .await?;
            // A fast flow is always ready, and must not keep its thread from other sandboxes.
            tokio::task::yield_now().await;
        }
    }

    /// Repeats `step`, which is told how many bytes are left, until it has written `length`.
    async fn write(
        &self,
        length: usize,
        step: impl Fn(usize) -> rustix::io::Result<usize>,
    ) -> Result<(), FailedSide> {
        let mut left = length;
        while left > 0 {
            let written = self
                .to
                .async_io(Interest::WRITABLE, || Ok(step(left)?))
                .await
                .map_err(FailedSide::Receiver)?;
            self.meter.pass(written).await;
            left -= written;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustix::net::SendFlags;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio::task::JoinHandle;

    use super::*;
    use crate::meter::TrafficCounter;

    /// A peer, and the prepared socket at the other end of its connection.
    async fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        prepare(&socket).unwrap();
        (peer, socket)
    }

    async fn joined() -> (TcpStream, TcpStream, JoinHandle<io::Result<[u64; 2]>>) {
        let ((client, one), (server, other)) = (connection().await, connection().await);
        let relay = tokio::spawn(async move {
            let counts = [(); 2].map(|()| Meter::new(&Arc::new(TrafficCounter::new(None))));
            join(&one, &other, &counts[0], &counts[1]).await.map(|()| counts.map(|meter| meter.total()))
        });
        (client, server, relay)
    }

    async fn read_all(stream: &mut TcpStream) -> (Vec<u8>, Result<(), io::ErrorKind>) {
        let mut bytes = Vec::new();
        let end = stream.read_to_end(&mut bytes).await;
        (bytes, end.map(drop).map_err(|error| error.kind()))
    }

    #[tokio::test]
    async fn an_answer_follows_a_half_close_and_both_are_counted() {
        let (mut client, mut server, relay) = joined().await;
        let request: Vec<u8> = (0..2_000_000_u32).flat_map(u32::to_ne_bytes).collect();
        let send = async { client.write_all(&request).await.and(client.shutdown().await).unwrap() };
        let ((), received) = tokio::join!(send, read_all(&mut server));
        assert!(received == (request, Ok(())));
        server.write_all(b"done").await.unwrap();
        drop(server);
        assert_eq!(read_all(&mut client).await, (b"done".to_vec(), Ok(())));
        assert_eq!(relay.await.unwrap().unwrap(), [8_000_000, 4]);
    }

    #[tokio::test]
    async fn little_is_held_for_a_guest_that_does_not_read() {
        let (_guest, socket) = connection().await;
        shrink_buffers(&socket).unwrap();
        let chunk = vec![0; SPLICE_SIZE];
        let held: usize = std::iter::from_fn(|| rustix::io::write(&socket, &chunk).ok()).sum();
        assert!((1..1 << 20).contains(&held), "{held} bytes are held");
    }

    #[tokio::test]
    async fn a_reset_arrives_as_a_reset_after_the_last_words() {
        let (mut client, mut server, _relay) = joined().await;
        prepare(&server).unwrap();
        server.write_all(b"too large").await.unwrap();
        drop(server);
        assert_eq!(read_all(&mut client).await, (b"too large".to_vec(), Err(io::ErrorKind::ConnectionReset)));
    }

    #[tokio::test]
    async fn stopping_the_relay_resets_both_sides() {
        let (mut client, mut server, relay) = joined().await;
        relay.abort();
        for peer in [&mut client, &mut server] {
            assert_eq!(read_all(peer).await.1, Err(io::ErrorKind::ConnectionReset));
        }
    }

    #[tokio::test]
    async fn a_half_closed_side_that_goes_away_ends_the_relay() {
        let (mut client, mut server, relay) = joined().await;
        client.shutdown().await.unwrap();
        assert_eq!(read_all(&mut server).await.1, Ok(()));
        prepare(&client).unwrap();
        drop(client);
        assert!(relay.await.unwrap().is_err());
    }

    #[tokio::test]
    async fn urgent_data_does_not_stall_the_stream() {
        let (mut client, mut server, _relay) = joined().await;
        client.write_all(&[b'a'; 3 * COPY_SIZE]).await.unwrap();
        rustix::net::send(&client, b"!", SendFlags::OOB).unwrap();
        client.write_all(b"after").await.unwrap();
        drop(client);
        let (bytes, end) = read_all(&mut server).await;
        assert_eq!((&bytes[3 * COPY_SIZE..], end), (&b"!after"[..], Ok(())));
    }
}

//! The TUN device: one IP packet for each read or write.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[derive(Debug)]
pub struct Tun(AsyncFd<OwnedFd>);

impl Tun {
    #[expect(
        deprecated,
        reason = "its successor is unsafe only for types that, unlike `OwnedFd`, can swap descriptors"
    )]
    pub fn new(device: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&device, true)?;
        AsyncFd::with_interest(device, Interest::READABLE).map(Self)
    }

    pub async fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let length =
            self.0.async_io(Interest::READABLE, |device| Ok(rustix::io::read(device, &mut *buffer)?)).await?;
        Ok(&buffer[..length])
    }

    /// Sends the packet, if there is one. The kernel routes it during the write, so this never waits,
    /// and a failure is a lost packet like any other.
    pub fn send(&self, packet: Option<impl AsRef<[u8]>>) {
        if let Some(Err(error)) = packet.map(|packet| rustix::io::write(&self.0, packet.as_ref())) {
            tracing::debug!(%error, "cannot write a packet to the gateway");
        }
    }
}

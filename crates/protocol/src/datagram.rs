//! One JSON value and its descriptors as one `SOCK_SEQPACKET` datagram.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest datagram, in bytes.
pub const MAX_BYTES: usize = 96 * 1024;
/// The most descriptors in one datagram.
pub const MAX_DESCRIPTORS: usize = 4;

/// A datagram as it arrived.
#[derive(Debug)]
pub struct Datagram {
    bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

impl Datagram {
    pub fn decode<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.bytes)?)
    }
}

/// Makes two connected, blocking sockets.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Never waits for room, so that no receiver can hold a sender up.
pub fn send(socket: impl AsFd, value: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let bytes = serde_json::to_vec(value)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let fits = descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
    if !fits || bytes.len() > MAX_BYTES {
        return Err(oversized());
    }
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&bytes)],
        &mut control,
        SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
    )?;
    Ok(())
}

/// Receives one datagram, or `None` once the other end has closed.
pub fn receive(socket: impl AsFd) -> io::Result<Option<Datagram>> {
    // A buffer for the largest would cost a newly forked process a fault for each page.
    let (_, size) = rustix::net::recv(&socket, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC)?;
    receive_bytes(socket, size.min(MAX_BYTES))
}

fn receive_bytes(socket: impl AsFd, size: usize) -> io::Result<Option<Datagram>> {
    let mut bytes = vec![0; size];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
        return Err(oversized());
    }
    bytes.truncate(received.bytes);
    Ok((received.bytes > 0).then_some(Datagram { bytes, descriptors }))
}

/// Begins a stream with one byte, which carries `file` if there is one.
pub fn send_file(stream: impl AsFd, file: Option<BorrowedFd<'_>>) -> io::Result<()> {
    send(stream, &0, file.as_slice())
}

pub fn receive_file(stream: impl AsFd) -> io::Result<Option<OwnedFd>> {
    Ok(receive_bytes(stream, 1)?.ok_or(io::ErrorKind::UnexpectedEof)?.descriptors.pop())
}

fn oversized() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the datagram has too many bytes or descriptors")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_travels_with_a_working_descriptor() {
        let (near, far) = pair().unwrap();
        let (kept, given) = pair().unwrap();
        send(&near, &"request", &[given.as_fd()]).unwrap();
        drop(near);

        let datagram = receive(&far).unwrap().unwrap();
        assert_eq!(datagram.decode::<String>().unwrap(), "request");
        send(&datagram.descriptors[0], &7, &[]).unwrap();
        assert_eq!(receive(&kept).unwrap().unwrap().decode::<u8>().unwrap(), 7);
        assert!(receive(&far).unwrap().is_none());
    }

    #[test]
    fn an_oversized_value_is_not_sent() {
        let (near, _far) = pair().unwrap();
        assert!(send(&near, &"x".repeat(MAX_BYTES), &[]).is_err());
    }
}

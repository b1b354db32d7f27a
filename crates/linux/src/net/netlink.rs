//! The framing of routing netlink, spoken synchronously.
//!
//! The kernel handles each request inside the `send` that carries it, so nothing here waits.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use linux_raw_sys::netlink::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NLMSG_ERROR};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The size of `struct nlmsghdr`.
const HEADER_SIZE: usize = 16;
/// The size of `struct rtmsg`, and the place of `rtm_type` in it.
const ROUTE_SIZE: usize = 12;
const ROUTE_TYPE_OFFSET: usize = 7;

/// A fixed structure followed by attributes: the body of a request, or of a nested attribute.
#[derive(Clone, Debug, Default)]
pub struct NetlinkBody(Vec<u8>);

impl NetlinkBody {
    /// Starts with a structure, given field by field.
    pub fn new(fields: &[&[u8]]) -> Self {
        Self(fields.concat())
    }

    /// Appends an attribute.
    ///
    /// # Panics
    /// If the value does not fit an attribute's 16-bit length.
    pub fn with(mut self, kind: u16, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        let length = u16::try_from(4 + value.len()).expect("an attribute is shorter than 64 KiB");
        self.0.extend(length.to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}

impl AsRef<[u8]> for NetlinkBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// One change to a namespace's links, addresses, routes, rules or neighbours.
#[derive(Debug)]
pub struct NetlinkChange {
    step: &'static str,
    message: Vec<u8>,
}

impl NetlinkChange {
    /// Makes an object. `step` completes "cannot ..." if that fails.
    pub fn create(step: &'static str, kind: u16, body: &NetlinkBody) -> Self {
        Self { step, message: message(kind, NLM_F_ACK | NLM_F_CREATE, body) }
    }

    /// Makes an object, in the place of any other with the same key.
    pub fn replace(step: &'static str, kind: u16, body: &NetlinkBody) -> Self {
        Self { step, message: message(kind, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, body) }
    }

    /// Alters an object that exists.
    pub fn alter(step: &'static str, kind: u16, body: &NetlinkBody) -> Self {
        Self { step, message: message(kind, NLM_F_ACK, body) }
    }
}

/// A routing socket. It acts on the namespace in which it was opened, wherever its owner goes.
#[derive(Debug)]
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self(rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?))
    }

    /// Sends the changes in one batch, and reports the first that failed.
    pub fn apply(&self, changes: &[NetlinkChange]) -> io::Result<()> {
        let batch: Vec<u8> = changes.iter().flat_map(|change| &change.message).copied().collect();
        rustix::net::send(&self.0, &batch, SendFlags::empty())?;
        let mut outcome = Ok(());
        for change in changes {
            let answer = self.receive().map(drop);
            let step = change.step;
            outcome = outcome
                .and(answer.map_err(|error| io::Error::new(error.kind(), format!("cannot {step}: {error}"))));
        }
        outcome
    }

    pub fn link_index(&self, name: &str) -> io::Result<u32> {
        Ok(rustix::net::netdevice::name_to_index(&self.0, name)?)
    }

    /// Whether a packet for `address` would go to one other machine, rather than to this one or to many.
    /// Fails if there is no route.
    pub fn routes_elsewhere(&self, address: IpAddr) -> io::Result<bool> {
        let (family, octets) = match address {
            IpAddr::V4(address) => (AddressFamily::INET, address.octets().to_vec()),
            IpAddr::V6(address) => (AddressFamily::INET6, address.octets().to_vec()),
        };
        let mut route = [0; ROUTE_SIZE];
        route[0] = family.as_raw().try_into().map_err(io::Error::other)?;
        route[1] = if address.is_ipv4() { 32 } else { 128 };
        let question =
            message(libc::RTM_GETROUTE, 0, &NetlinkBody::new(&[&route]).with(libc::RTA_DST, octets));
        rustix::net::send(&self.0, &question, SendFlags::empty())?;
        Ok(self.receive()?[ROUTE_TYPE_OFFSET] == libc::RTN_UNICAST)
    }

    /// Takes the next answer and returns the start of its body, which is all that any caller needs.
    fn receive(&self) -> io::Result<[u8; ROUTE_SIZE]> {
        let mut answer = [0; HEADER_SIZE + ROUTE_SIZE];
        let (length, _) = rustix::net::recv(&self.0, &mut answer, RecvFlags::DONTWAIT)?;
        if length < answer.len() {
            return Err(io::Error::other("the kernel's netlink answer is too short"));
        }
        let [_, _, _, _, kind_0, kind_1, _, _, _, _, _, _, _, _, _, _, body @ ..] = answer;
        let is_status = u32::from(u16::from_ne_bytes([kind_0, kind_1])) == NLMSG_ERROR;
        match i32::from_ne_bytes([body[0], body[1], body[2], body[3]]) {
            status if is_status && status != 0 => Err(io::Error::from_raw_os_error(-status)),
            _ => Ok(body),
        }
    }
}

/// Answers come in the order of their requests, so the sequence number and port stay zero.
fn message(kind: u16, flags: u32, body: &NetlinkBody) -> Vec<u8> {
    let length = u32::try_from(HEADER_SIZE + body.0.len()).expect("a request is shorter than 4 GiB");
    let flags = u16::try_from(NLM_F_REQUEST | flags).expect("netlink flags have 16 bits");
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body.0].concat()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn the_kernel_calls_loopback_its_own() {
        assert!(!Netlink::open().unwrap().routes_elsewhere(Ipv4Addr::LOCALHOST.into()).unwrap());
    }

    #[test]
    fn a_failed_batch_names_its_first_failure_and_leaves_the_socket_usable() {
        let netlink = Netlink::open().unwrap();
        let unknown = |step| NetlinkChange::alter(step, u16::MAX, &NetlinkBody::new(&[&[0; 4]]));
        let error = netlink.apply(&[unknown("do the first"), unknown("do the second")]).unwrap_err();
        assert!(error.to_string().starts_with("cannot do the first: "), "{error}");
        assert!(netlink.routes_elsewhere(Ipv4Addr::LOCALHOST.into()).is_ok());
    }
}

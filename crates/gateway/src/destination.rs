//! The last check before any dial: the denied ranges, and the host's own addresses.

use std::io;
use std::net::IpAddr;

use forkyard_linux::net::netlink::Netlink;

use crate::ranges::{Ranges, Verdict};

/// Fails with [`io::ErrorKind::PermissionDenied`] if `address` may not be dialled, or as the kernel
/// does if there is no route to it.
///
/// The host's addresses come and go, so the routing table is asked each time.
pub fn vet(ranges: &Ranges, address: IpAddr) -> io::Result<()> {
    let allowed = match ranges.judge(address) {
        Verdict::Denied => false,
        Verdict::Opened => true,
        Verdict::Public => Netlink::open()?.routes_elsewhere(address.to_canonical())?,
    };
    if allowed { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

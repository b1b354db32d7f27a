//! TUN and TAP devices, transparent sockets and routing netlink.

pub mod changes;
pub mod netlink;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use linux_raw_sys::ioctl::TUNSETIFF;

use crate::ioctl;
use crate::result::check;

/// Attaches to the TUN device `name` in the caller's network namespace, creating it if need be.
///
/// Each read or write is one bare IP packet. The device, with its routes, outlives the descriptor.
/// Fails with `EBUSY` while another descriptor is attached.
pub fn attach_persistent_tun(name: &str) -> io::Result<OwnedFd> {
    let tun = attach(name, libc::IFF_TUN)?;
    // SAFETY: `TUNSETPERSIST` takes its argument by value, so the kernel touches no memory of ours.
    check(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETPERSIST, libc::c_ulong::from(true)) })?;
    Ok(tun)
}

/// Makes the TAP device `name` in the caller's network namespace. It lasts as long as the descriptor.
pub fn attach_tap(name: &str) -> io::Result<OwnedFd> {
    attach(name, libc::IFF_TAP)
}

fn attach(name: &str, kind: libc::c_int) -> io::Result<OwnedFd> {
    if name.len() >= libc::IFNAMSIZ {
        return Err(rustix::io::Errno::NAMETOOLONG.into());
    }
    let flags = (kind | libc::IFF_NO_PI).try_into().map_err(io::Error::other)?;
    let describe = |request: &mut libc::ifreq| {
        for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
            *place = libc::c_char::from_ne_bytes([byte]);
        }
        request.ifr_ifru.ifru_flags = flags;
    };
    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: `TUNSETIFF` takes an `ifreq`, which holds only integers and raw pointers.
    unsafe { ioctl::request(&tun, TUNSETIFF, describe) }?;
    Ok(tun.into())
}

/// Lets an IPv4 socket accept connections to, and answer from, addresses that are not its own.
pub fn set_transparent(socket: impl AsFd) -> io::Result<()> {
    let enabled = 1_i32.to_ne_bytes();
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel reads the four bytes of `enabled`, which outlives the call.
    check(unsafe {
        libc::setsockopt(socket, libc::SOL_IP, libc::IP_TRANSPARENT, enabled.as_ptr().cast(), 4)
    })?;
    Ok(())
}

//! Network namespaces, TUN devices, transparent sockets and routing netlink.

pub mod netlink;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::thread::UnshareFlags;

/// Moves the calling thread into a new, empty network namespace.
pub fn unshare_network() -> io::Result<()> {
    // SAFETY: only `FILES` can invalidate descriptors that other threads hold, and it is not passed.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Attaches to the TUN device `name` in the caller's network namespace, creating it if need be.
///
/// Each read or write is one bare IP packet. The device, with its routes, outlives the descriptor.
/// Fails with `EBUSY` while another descriptor is attached.
pub fn attach_persistent_tun(name: &str) -> io::Result<OwnedFd> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    if name.len() >= ifr_name.len() {
        return Err(rustix::io::Errno::NAMETOOLONG.into());
    }
    for (place, byte) in ifr_name.iter_mut().zip(name.bytes()) {
        *place = libc::c_char::from_ne_bytes([byte]);
    }
    // SAFETY: `ifreq` holds only integers and raw pointers, for which all zeroes is a valid value.
    let mut request = libc::ifreq { ifr_name, ..unsafe { std::mem::zeroed() } };
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI).try_into().map_err(io::Error::other)?;

    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: `TUNSETIFF` reads and writes one `ifreq`, and `request` is one that outlives the call.
    succeeded(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    // SAFETY: `TUNSETPERSIST` takes its argument by value, so the kernel touches no memory of ours.
    succeeded(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETPERSIST, libc::c_ulong::from(true)) })?;
    Ok(tun.into())
}

/// Lets an IPv4 socket accept connections to, and answer from, addresses that are not its own.
pub fn set_transparent(socket: impl AsFd) -> io::Result<()> {
    let enabled = 1_i32.to_ne_bytes();
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel reads the four bytes of `enabled`, which outlives the call.
    succeeded(unsafe {
        libc::setsockopt(socket, libc::SOL_IP, libc::IP_TRANSPARENT, enabled.as_ptr().cast(), 4)
    })
}

fn succeeded(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

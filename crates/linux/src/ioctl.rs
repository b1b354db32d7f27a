//! The one shape that the loop, btrfs and seccomp requests share: a pointer to a plain structure.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::result::check;

/// Makes a request with an argument that starts as zeroes, and returns what the kernel left in it.
///
/// # Safety
///
/// `T` must be the structure that `opcode` takes, and be valid for any bit pattern.
pub(crate) unsafe fn request<T>(
    file: impl AsFd,
    opcode: impl Into<u64>,
    fill: impl FnOnce(&mut T),
) -> io::Result<T> {
    // SAFETY: the caller promises that any bits are a valid `T`.
    let mut argument: T = unsafe { std::mem::zeroed() };
    fill(&mut argument);
    // SAFETY: the caller promises that the kernel reads and writes no more than one `T`.
    check(unsafe {
        libc::syscall(libc::SYS_ioctl, file.as_fd().as_raw_fd(), opcode.into(), &raw mut argument)
    })?;
    Ok(argument)
}

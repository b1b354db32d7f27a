//! Installing a seccomp filter.

pub mod notify;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use crate::result::check;

/// One classic BPF instruction, laid out as the kernel's `sock_filter`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub code: u16,
    pub skip_if_true: u8,
    pub skip_if_false: u8,
    pub operand: u32,
}

/// Filters the calling thread and all that it starts, for good.
///
/// This needs `CAP_SYS_ADMIN` in the caller's user namespace, or `no_new_privs`.
pub fn install(filter: &[Instruction]) -> io::Result<()> {
    install_with(filter, 0).map(drop)
}

/// As [`install`], and returns the descriptor of the filter's [listener](notify::NotifyListener).
///
/// A caller whose notification has been received waits for its answer through any signal that it survives.
/// Otherwise it could have reused its buffer by the time that the answer is written there.
pub fn install_with_listener(filter: &[Instruction]) -> io::Result<OwnedFd> {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let descriptor = RawFd::try_from(install_with(filter, flags)?).map_err(io::Error::other)?;
    // SAFETY: the kernel has just opened this descriptor, and nothing else knows it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn install_with(filter: &[Instruction], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let len = u16::try_from(filter.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: the kernel only reads `len` instructions, which have the layout that it expects.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

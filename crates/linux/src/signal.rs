//! Signal dispositions. Nothing here installs a handler.

use std::{io, ptr};

use linux_raw_sys::general::{_NSIG, SIGKILL, SIGSTOP, kernel_sigaction};

use crate::result::check;

const MASK_BYTES: usize = size_of::<u64>();

/// Unblocks every signal and gives it its default action, as a fresh program expects.
pub fn reset_all() -> io::Result<()> {
    // SAFETY: all zeroes is `SIG_DFL` with no flags and an empty mask.
    let default: kernel_sigaction = unsafe { std::mem::zeroed() };
    let no_output = ptr::null_mut::<u8>();
    // The C library's own calls leave out the signals that it reserves.
    for signal in (1..=_NSIG).filter(|signal| ![SIGKILL, SIGSTOP].contains(signal)) {
        // SAFETY: the kernel only reads the action, which names no code to run.
        check(unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, no_output, MASK_BYTES) })?;
    }
    unblock_all()
}

/// Blocks every signal that can be blocked, but for the news of a child's end. Threads started later do too.
///
/// Ignoring them would outlast `exec`, and each child would need a call for each signal to undo it.
pub fn block_all() -> io::Result<()> {
    set_mask(!(1 << (libc::SIGCHLD - 1)))
}

pub fn unblock_all() -> io::Result<()> {
    set_mask(0)
}

fn set_mask(mask: u64) -> io::Result<()> {
    let no_output = ptr::null_mut::<u8>();
    // SAFETY: the kernel only reads the mask, whose size is given.
    check(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, no_output, MASK_BYTES) })
        .map(drop)
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid action, and with no new one the call only reads the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends this process as if by `signal`, unless that is one that ends none.
pub fn raise_default(signal: i32) {
    // SAFETY: the action names no code to run, and `raise` takes no pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Chooses whether the kernel reaps children as they exit. While it does, none can be waited for.
pub fn reap_automatically(enabled: bool) -> io::Result<()> {
    let action = if enabled { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither action names code to run.
    let previous = unsafe { libc::signal(libc::SIGCHLD, action) };
    check(previous.cast_signed()).map(drop)
}

//! Signal dispositions. Nothing here installs a handler.

use std::{io, ptr};

use linux_raw_sys::general::{_NSIG, SIGKILL, SIGSTOP, kernel_sigaction};

use crate::result::check;

/// Unblocks every signal and gives it its default action, as a fresh program expects.
pub fn reset_all() -> io::Result<()> {
    // The C library's own calls leave out the signals that it reserves.
    let empty_mask = 0_u64;
    // SAFETY: all zeroes is `SIG_DFL` with no flags and an empty mask.
    let default: kernel_sigaction = unsafe { std::mem::zeroed() };
    let (no_output, mask_size) = (ptr::null_mut::<u8>(), size_of_val(&empty_mask));
    for signal in (1..=_NSIG).filter(|signal| ![SIGKILL, SIGSTOP].contains(signal)) {
        // SAFETY: the kernel only reads the action, which names no code to run.
        check(unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, no_output, mask_size) })?;
    }
    // SAFETY: the kernel only reads the mask, whose size is given.
    check(unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &empty_mask, no_output, mask_size)
    })?;
    Ok(())
}

/// Ignores every signal that can be ignored, but for the news of a child's end.
pub fn ignore_all() {
    for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGCHLD) {
        // SAFETY: the action names no code to run. The call fails only for a signal that cannot be ignored.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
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

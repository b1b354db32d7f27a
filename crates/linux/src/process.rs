//! Forking, unsharing and executing, for programs that have a single thread.
//!
//! Each of these is sound only when no other thread exists, so each asks the kernel first.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{self, AssertUnwindSafe};
use std::{io, ptr};

use linux_raw_sys::general::{CLONE_INTO_CGROUP, CLONE_PIDFD, CLONE_THREAD, SIGCHLD, clone_args};
use rustix::process::{Pid, WaitId, WaitIdOptions};
use rustix::thread::UnshareFlags;

use crate::result::check;

/// A process that [`fork`] started.
#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
}

impl Child {
    /// Waits for the process to exit, and frees its id.
    pub fn reap(self) -> io::Result<()> {
        rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED)?;
        Ok(())
    }
}

/// How a child differs from its parent.
#[derive(Clone, Copy, Debug, Default)]
pub struct ForkOptions<'a> {
    /// The namespaces that it gets anew.
    pub namespaces: Option<UnshareFlags>,
    /// The version 2 cgroup that it is born in.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// A descriptor that is closed in the child, such as the parent's end of a socket between them.
    pub closed: Option<BorrowedFd<'a>>,
    /// If set, every descriptor but these and the standard streams is closed in the child, so its
    /// closure must capture no other.
    pub keep_only: Option<&'a [RawFd]>,
}

/// Runs `body` in a new process, which then exits without returning to the caller's frames.
///
/// The parent drops `body` unrun, and with it whatever it owns.
pub fn fork(options: ForkOptions<'_>, body: impl FnOnce()) -> io::Result<Child> {
    ensure_single_thread()?;
    let mut pidfd: RawFd = -1;
    // SAFETY: `clone_args` holds only integers, and zero means "not used" for each.
    let mut arguments: clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = u64::from(CLONE_PIDFD | only_namespaces(options.namespaces));
    arguments.pidfd = (&raw mut pidfd).expose_provenance() as u64;
    arguments.exit_signal = SIGCHLD.into();
    if let Some(cgroup) = options.cgroup {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = cgroup.as_raw_fd().cast_unsigned().into();
    }
    // SAFETY: no flag shares memory or descriptors, so the child works on copies, and with one
    // thread no lock was held in them. `pidfd` outlives the call.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of::<clone_args>()) })?;
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        // SAFETY: the kernel has just opened this descriptor, and nothing else knows it.
        return Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } });
    }
    if let Some(descriptor) = options.closed {
        // SAFETY: its owner lives in a frame that the child never returns to.
        unsafe { libc::close(descriptor.as_raw_fd()) };
    }
    let finished = options.keep_only.map_or(Ok(()), close_all_but).is_ok()
        && panic::catch_unwind(AssertUnwindSafe(body)).is_ok();
    // SAFETY: `_exit` touches no state, so the parent's buffers and destructors run only in the parent.
    unsafe { libc::_exit(i32::from(!finished)) }
}

/// Moves the process into new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    ensure_single_thread()?;
    let flags = UnshareFlags::from_bits_retain(only_namespaces(Some(namespaces)));
    // SAFETY: the danger is a descriptor table that other threads do not see, and there are none.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Replaces the whole environment with one variable.
pub fn replace_environment(name: &str, value: &str) -> io::Result<()> {
    ensure_single_thread()?;
    // SAFETY: no other thread exists to read the environment meanwhile.
    unsafe {
        check(libc::clearenv())?;
        std::env::set_var(name, value);
    }
    Ok(())
}

/// Becomes `program`, with one argument, one environment entry, and `descriptors` numbered from zero.
///
/// This returns only on failure. The lowest descriptors may by then refer to other files, so one
/// that is to carry the error must be numbered above them.
pub fn execute(
    program: BorrowedFd<'_>,
    name: &CStr,
    variable: &CStr,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<std::convert::Infallible> {
    ensure_single_thread()?;
    // Copies above the targets come first, so that placing one descriptor cannot overwrite another.
    let count = RawFd::try_from(descriptors.len()).map_err(io::Error::other)?;
    let lift = |descriptor| rustix::io::fcntl_dupfd_cloexec(descriptor, count);
    let program = lift(program)?;
    let lifted = descriptors.iter().copied().map(lift).collect::<Result<Vec<_>, _>>()?;
    for (target, descriptor) in (0..).zip(&lifted) {
        // SAFETY: the target stays open, so whoever owns it still closes a valid descriptor.
        check(unsafe { libc::dup2(descriptor.as_raw_fd(), target) })?;
    }
    let (arguments, environment) = ([name.as_ptr(), ptr::null()], [variable.as_ptr(), ptr::null()]);
    // SAFETY: marking descriptors closes none of them here. Both arrays end in a null pointer, and
    // their strings outlive the call.
    unsafe {
        check(libc::syscall(libc::SYS_close_range, count, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        libc::fexecve(program.as_raw_fd(), arguments.as_ptr(), environment.as_ptr());
    }
    Err(io::Error::last_os_error())
}

/// Only for a child of [`fork`], in which the owners of the closed descriptors never run again.
fn close_all_but(kept: &[RawFd]) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.iter().map(|descriptor| descriptor.cast_unsigned()).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.into_iter().chain([u32::MAX]) {
        if first < next {
            // SAFETY: the owners live in frames that the child never returns to.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}

fn only_namespaces(flags: Option<UnshareFlags>) -> u32 {
    let namespaces = UnshareFlags::NEWCGROUP
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWUSER
        | UnshareFlags::NEWUTS;
    flags.map_or(0, |flags| (flags & namespaces).bits())
}

fn ensure_single_thread() -> io::Result<()> {
    // SAFETY: with this flag the call changes nothing. It fails if there is another thread.
    let result = check(unsafe { libc::unshare(CLONE_THREAD.cast_signed()) });
    match result {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            Err(io::Error::other("the process has more than one thread"))
        }
        other => other.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_threads_does_not_fork() {
        let error = std::thread::spawn(|| fork(ForkOptions::default(), || ())).join().unwrap().unwrap_err();
        assert_eq!(error.to_string(), "the process has more than one thread");
    }
}

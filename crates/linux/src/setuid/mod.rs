//! Doing the kernel's part for a setuid program, under a gVisor that leaves it undone.
//!
//! That kernel also makes the effective ids the real ones at every `execve`, and never sets `AT_SECURE`. So root
//! executes the program as its debugger, and corrects both before the program's first instruction.
//!
//! The correction runs in the program's own pages, so its file must be one that only root can change.

mod tracee;

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::Metadata;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, io, ptr};

use rustix::fs::Mode;
use rustix::process::{Gid, Pid, Resource, Rlimit, Signal};

use self::tracee::Tracee;
use crate::process;
use crate::result::check;

/// The real and the effective id.
#[derive(Clone, Copy, Debug)]
pub struct IdPair {
    pub real: u32,
    pub effective: u32,
}

/// Everything that the program would have inherited. It leads a process group of its own.
pub struct SetuidPlan<'a> {
    pub path: &'a CString,
    /// The file that the ids were decided for. If the path leads to another by now, nothing is run.
    pub file: &'a Metadata,
    pub args: &'a [CString],
    pub env: &'a [CString],
    pub directory: BorrowedFd<'a>,
    /// Each with its number in the program.
    pub descriptors: &'a [(RawFd, OwnedFd)],
    pub umask: Mode,
    pub limits: &'a [(Resource, Rlimit)],
    pub ignored_signals: &'a [i32],
    pub user: IdPair,
    pub group: IdPair,
    pub groups: &'a [Gid],
}

// Arguments and environment values must reach no log.
impl std::fmt::Debug for SetuidPlan<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Plan").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Starts the program as a child of the caller, which must be root and have a single thread.
pub fn start(plan: &SetuidPlan<'_>) -> io::Result<Pid> {
    process::ensure_single_thread()?;
    // SAFETY: with one thread no lock is held in the child's copy of memory.
    let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })?) else {
        // SAFETY: this is the child, which exits at once, running none of its parent's destructors.
        unsafe {
            let Err(error) = become_program(plan);
            libc::_exit(error.raw_os_error().unwrap_or(libc::EIO))
        }
    };
    correct(child, plan).inspect_err(|_| _ = rustix::process::kill_process(child, Signal::KILL))?;
    Ok(child)
}

fn correct(child: Pid, plan: &SetuidPlan<'_>) -> io::Result<()> {
    let tracee = Tracee::at_its_start(child)?;
    let executed = fs::metadata(format!("/proc/{}/exe", child.as_raw_pid()))?;
    let identity = |file: &Metadata| (file.dev(), file.ino(), file.mode(), file.uid(), file.gid());
    if identity(&executed) != identity(plan.file) {
        return Err(io::Error::other("it is a script, or has just been replaced"));
    }
    let (user, group) = (plan.user, plan.group);
    tracee.set_auxiliary(&[
        (libc::AT_SECURE, 1),
        (libc::AT_UID, user.real),
        (libc::AT_EUID, user.effective),
        (libc::AT_GID, group.real),
        (libc::AT_EGID, group.effective),
    ])?;
    for (number, IdPair { real, effective }) in [(libc::SYS_setresgid, group), (libc::SYS_setresuid, user)] {
        tracee.call(number, [real, effective, effective])?;
    }
    tracee.release()
}

/// # Safety
///
/// Only for a forked child that exits if this returns, since descriptors are replaced under their owners.
unsafe fn become_program(plan: &SetuidPlan<'_>) -> io::Result<Infallible> {
    rustix::process::setpgid(None, None)?;
    rustix::process::fchdir(plan.directory)?;
    rustix::process::umask(plan.umask);
    rustix::thread::set_thread_groups(plan.groups)?;
    crate::signal::reset_all()?;
    tracee::wait_for_tracer()?;
    for signal in plan.ignored_signals {
        // SAFETY: the action names no code to run.
        unsafe { libc::signal(*signal, libc::SIG_IGN) };
    }
    // Copies above the targets come first, so that placing one descriptor cannot overwrite another.
    let above = plan.descriptors.iter().map(|(number, _)| number.saturating_add(1)).max().unwrap_or(0);
    let lift =
        |(number, file): &(RawFd, OwnedFd)| Ok((*number, rustix::io::fcntl_dupfd_cloexec(file, above)?));
    let lifted = plan.descriptors.iter().map(lift).collect::<io::Result<Vec<_>>>()?;
    let pointers =
        |strings: &[CString]| Vec::from_iter(strings.iter().map(|it| it.as_ptr()).chain([ptr::null()]));
    // SAFETY: the owners of the descriptors never run again in this process.
    unsafe {
        check(libc::syscall(libc::SYS_close_range, 0, i32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        lifted
            .iter()
            .try_for_each(|(number, file)| check(libc::dup2(file.as_raw_fd(), *number)).map(drop))?;
    }
    plan.limits.iter().try_for_each(|(resource, limit)| rustix::process::setrlimit(*resource, *limit))?;
    // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
    unsafe { libc::execve(plan.path.as_ptr(), pointers(plan.args).as_ptr(), pointers(plan.env).as_ptr()) };
    Err(io::Error::last_os_error())
}

/// A descriptor that this process was started with, by its number.
pub fn copy_inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and fails on a descriptor that is not open.
    let copy = check(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) })?;
    // SAFETY: the kernel has just opened this descriptor, and nothing else knows it.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) })
}

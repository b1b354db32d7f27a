//! Starts a program in a cgroup, as another user, without waiting for it to be executed.
//!
//! `std::process::Command` blocks until the child has executed, and a guest can stop or starve a child
//! before then. Here the child reports a failure on a pipe, which the caller reads when it likes.
//! Between the fork and the execution the child makes system calls only: it neither allocates nor locks.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, ptr};

use linux_raw_sys::general::{CLONE_INTO_CGROUP, clone_args};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::process::{Gid, Pid, Uid};
use rustix::{stdio, thread};

use crate::result::check;

/// Everything about a new process. It leads a process group of its own, with no blocked signal and no descriptor
/// but the standard three. It ignores the signals that its parent does, and the agent ignores none.
pub struct SpawnPlan<'a> {
    /// Found and executed as by `execvp`, on the `PATH` in `env`.
    pub program: &'a CStr,
    pub args: &'a [CString],
    /// Entries of the form `NAME=value`.
    pub env: &'a [CString],
    /// Entered with the new user's rights.
    pub directory: &'a CStr,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: &'a [Gid],
    pub stdio: Stdio<'a>,
    pub cgroup: Cgroup<'a>,
    /// Whether it leads a session too. On a terminal it always does.
    pub new_session: bool,
}

// Arguments and environment values must reach no log.
impl std::fmt::Debug for SpawnPlan<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Plan").field("program", &self.program).finish_non_exhaustive()
    }
}

/// Standard input, output and error.
#[derive(Clone, Copy, Debug)]
pub enum Stdio<'a> {
    /// `None` keeps the caller's own.
    Streams([Option<BorrowedFd<'a>>; 3]),
    /// All three, and the new session's controlling terminal.
    Terminal(BorrowedFd<'a>),
}

/// `tasks` files and a birth both avoid the RCU grace period that moving a whole process waits for.
#[derive(Clone, Copy, Debug)]
pub enum Cgroup<'a> {
    /// Files to which the child adds itself: version 1's `tasks` in each hierarchy, or a `cgroup.procs`.
    Tasks(&'a [OwnedFd]),
    /// Version 2: the child is born in `directory`. `pass` is the unused third argument of `clone3`.
    Directory { directory: BorrowedFd<'a>, pass: u64 },
}

/// Where a child failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpawnStep {
    Confine,
    ChangeUser,
    EnterDirectory,
    Execute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpawnFailure {
    pub step: SpawnStep,
    pub errno: Errno,
}

impl SpawnFailure {
    /// Reads all that a child wrote to its report pipe. A child that executed its program wrote nothing.
    pub fn decode(report: &[u8]) -> Option<Self> {
        let &[step, errno @ 1..=u8::MAX] = report else { return None };
        let steps =
            [SpawnStep::Confine, SpawnStep::ChangeUser, SpawnStep::EnterDirectory, SpawnStep::Execute];
        let step = steps.into_iter().find(|known| *known as u8 == step)?;
        Some(Self { step, errno: Errno::from_raw_os_error(errno.into()) })
    }

    fn encode(self) -> [u8; 2] {
        [self.step as u8, u8::try_from(self.errno.raw_os_error()).unwrap_or(u8::MAX)]
    }
}

/// Forks, and returns the child with the pipe for its [`SpawnFailure`], which closes on execution.
pub fn spawn(plan: &SpawnPlan<'_>) -> io::Result<(Pid, OwnedFd)> {
    let argv = pointers([plan.program].into_iter().chain(plan.args.iter().map(CString::as_c_str)));
    let envp = pointers(plan.env.iter().map(CString::as_c_str));
    let (report, reporter) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;

    // SAFETY: without `CLONE_VM` the child has its own copy of memory. It takes no lock that another
    // thread may have held, and never returns from this function.
    let pid = unsafe { fork(plan.cgroup) }?;
    if let Some(pid) = pid {
        return Ok((pid, report));
    }
    // SAFETY: this is the child, which exits below; `argv` and `envp` point into `plan` and end in null.
    let Err(failure) = unsafe { become_program(plan, &argv, &envp, reporter.as_raw_fd()) };
    // If nobody reads the report, nobody needs it.
    let _ = rustix::io::write(&reporter, &failure.encode());
    // SAFETY: `_exit` runs none of the parent's destructors or exit handlers.
    unsafe { libc::_exit(127) }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

/// Returns `None` in the child.
///
/// # Safety
/// The child may do only what is async-signal-safe.
unsafe fn fork(cgroup: Cgroup<'_>) -> io::Result<Option<Pid>> {
    let result = match cgroup {
        // SAFETY: the caller restricts the child.
        Cgroup::Tasks(_) => unsafe { libc::fork() }.into(),
        Cgroup::Directory { directory, pass } => {
            // SAFETY: every field is an integer, for which zero means "unused".
            let mut arguments: clone_args = unsafe { std::mem::zeroed() };
            arguments.flags = CLONE_INTO_CGROUP;
            arguments.exit_signal = libc::SIGCHLD.cast_unsigned().into();
            arguments.cgroup = directory.as_raw_fd().cast_unsigned().into();
            // SAFETY: with no stack and no shared memory this is a `fork`; the caller restricts the child.
            unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of::<clone_args>(), pass) }
        }
    };
    Ok(Pid::from_raw(i32::try_from(check(result)?).map_err(|_| Errno::RANGE)?))
}

/// # Safety
/// Only for a forked child that exits if this returns, since descriptors are closed under their owners.
/// `argv` and `envp` must be null-terminated arrays of C strings.
unsafe fn become_program(
    plan: &SpawnPlan<'_>,
    argv: &[*const c_char],
    envp: &[*const c_char],
    reporter: RawFd,
) -> Result<Infallible, SpawnFailure> {
    confine(plan).map_err(at(SpawnStep::Confine))?;
    // Close-on-exec would be too late: the directory and the program may be paths under `/proc/self/fd`,
    // and a stopped child would hold other commands' pipes open.
    for (first, last) in [(3, reporter - 1), (reporter + 1, RawFd::MAX)] {
        if first <= last {
            // SAFETY: the owners of these descriptors never run again in this process.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })
                .map_err(at(SpawnStep::Confine))?;
        }
    }
    change_user(plan).map_err(at(SpawnStep::ChangeUser))?;
    rustix::process::chdir(plan.directory).map_err(at(SpawnStep::EnterDirectory))?;

    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: this process has one thread, and both arrays are as the caller promises. `execvp` takes
    // `PATH` from `environ`, and works on the stack alone.
    unsafe {
        environ = envp.as_ptr();
        libc::execvp(plan.program.as_ptr(), argv.as_ptr());
    }
    Err(at(SpawnStep::Execute)(io::Error::last_os_error()))
}

fn at<E: Into<io::Error>>(step: SpawnStep) -> impl Fn(E) -> SpawnFailure {
    move |error| SpawnFailure { step, errno: Errno::from_io_error(&error.into()).unwrap_or(Errno::IO) }
}

fn confine(plan: &SpawnPlan<'_>) -> io::Result<()> {
    if let Cgroup::Tasks(files) = plan.cgroup {
        files.iter().try_for_each(|tasks| rustix::io::write(tasks, b"0").map(drop))?;
    }
    if plan.new_session || matches!(plan.stdio, Stdio::Terminal(_)) {
        rustix::process::setsid()?;
    } else {
        rustix::process::setpgid(None, None)?;
    }
    crate::signal::unblock_all()?;
    let [input, output, error] = match plan.stdio {
        Stdio::Streams(streams) => streams,
        Stdio::Terminal(terminal) => {
            rustix::process::ioctl_tiocsctty(terminal)?;
            [Some(terminal); 3]
        }
    };
    input.map_or(Ok(()), stdio::dup2_stdin)?;
    output.map_or(Ok(()), stdio::dup2_stdout)?;
    Ok(error.map_or(Ok(()), stdio::dup2_stderr)?)
}

fn change_user(plan: &SpawnPlan<'_>) -> Result<(), Errno> {
    thread::set_thread_groups(plan.groups)?;
    thread::set_thread_res_gid(plan.gid, plan.gid, plan.gid)?;
    thread::set_thread_res_uid(plan.uid, plan.uid, plan.uid)
}

/// Sends any signal, the real-time ones included, which rustix has no safe name for.
pub fn send_signal(process: Pid, number: i32) -> io::Result<()> {
    // SAFETY: `kill` takes no pointers, and a `Pid` is positive, so it names one process.
    check(unsafe { libc::kill(process.as_raw_pid(), number) }).map(drop)
}

/// Takes ownership of a descriptor that this process was started with, and makes it close-on-exec.
/// Call it before starting threads.
pub fn inherit(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `F_GETFD` takes no pointer, and fails on a descriptor that is not open.
    let flags = check(unsafe { libc::fcntl(descriptor, libc::F_GETFD) })?;
    if descriptor <= libc::STDERR_FILENO || flags != 0 {
        return Err(Errno::BADF.into());
    }
    // SAFETY: the descriptor is open and has no owner: all that this program opens, or has already
    // taken here, is close-on-exec.
    let owned = unsafe { OwnedFd::from_raw_fd(descriptor) };
    rustix::io::fcntl_setfd(&owned, rustix::io::FdFlags::CLOEXEC)?;
    Ok(owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_survives_the_pipe_and_silence_is_success() {
        let failure = SpawnFailure { step: SpawnStep::EnterDirectory, errno: Errno::ACCESS };
        assert_eq!(SpawnFailure::decode(&failure.encode()), Some(failure));
        assert_eq!(SpawnFailure::decode(&[]), None);
    }

    #[test]
    fn a_descriptor_that_has_an_owner_cannot_be_inherited() {
        let file = std::fs::File::open("/dev/null").unwrap();
        for descriptor in [-1, 0, file.as_raw_fd()] {
            assert_eq!(inherit(descriptor).unwrap_err().raw_os_error(), Some(libc::EBADF));
        }
    }
}

//! Forking, unsharing and executing, for programs that have a single thread.
//!
//! Each of these is sound only when no other thread exists, so each asks the kernel first.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{self, AssertUnwindSafe};
use std::{fs, io, ptr};

use linux_raw_sys::general::{
    CLONE_CHILD_SETTID, CLONE_INTO_CGROUP, CLONE_PIDFD, CLONE_THREAD, SIGCHLD, clone_args,
};
use rustix::fs::{Mode, OFlags};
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
    /// A file that the child does not hold, such as the parent's end of a socket between them.
    pub closed: Option<BorrowedFd<'a>>,
    /// If set, the child holds no files but these and the standard streams.
    pub keep_only: Option<&'a [RawFd]>,
}

/// Runs `body` in a new process, which then exits without returning to the caller's frames.
///
/// The parent drops `body` unrun, and with it whatever it owns.
///
/// `body` may do whatever safe code can. It can start threads, because the C library learns the child's
/// thread id, as after its own `fork`. And it can use or drop a descriptor whose file the child does not
/// hold, because that stays open, as a placeholder on which reading and writing fail with `EBADF`.
pub fn fork(options: ForkOptions<'_>, body: impl FnOnce()) -> io::Result<Child> {
    ensure_single_thread()?;
    let withheld = Withheld::list(options)?;
    let mut pidfd: RawFd = -1;
    // SAFETY: `clone_args` holds only integers, and zero means "not used" for each.
    let mut arguments: clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = u64::from(CLONE_PIDFD | CLONE_CHILD_SETTID | only_namespaces(options.namespaces));
    arguments.child_tid = cached_thread_id()?.expose_provenance() as u64;
    arguments.pidfd = (&raw mut pidfd).expose_provenance() as u64;
    arguments.exit_signal = SIGCHLD.into();
    if let Some(cgroup) = options.cgroup {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = cgroup.as_raw_fd().cast_unsigned().into();
    }
    // SAFETY: no flag shares memory or descriptors, so the child works on copies, and with one
    // thread no lock was held in them. `pidfd` outlives the call, and `child_tid` is written only in
    // the child, where it is the place for that id.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of::<clone_args>()) })?;
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        // SAFETY: the kernel has just opened this descriptor, and nothing else knows it.
        return Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } });
    }
    let finished = withheld.map_or(Ok(()), Withheld::release).is_ok()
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

/// The descriptors whose files a child lets go of.
struct Withheld {
    descriptors: Vec<RawFd>,
    placeholder: OwnedFd,
}

impl Withheld {
    fn list(options: ForkOptions<'_>) -> io::Result<Option<Self>> {
        if options.closed.is_none() && options.keep_only.is_none() {
            return Ok(None);
        }
        let placeholder = rustix::fs::open(c"/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let mut descriptors = Vec::from_iter(options.closed.map(|closed| closed.as_raw_fd()));
        if let Some(kept) = options.keep_only {
            for entry in fs::read_dir("/proc/self/fd")? {
                let number = entry?.file_name().to_string_lossy().parse().map_err(io::Error::other)?;
                if number > libc::STDERR_FILENO
                    && number != placeholder.as_raw_fd()
                    && !kept.contains(&number)
                {
                    descriptors.push(number);
                }
            }
            // The listing's own descriptor is among them, and has been closed since.
            // SAFETY: `F_GETFD` takes no pointer and changes nothing.
            descriptors.retain(|number| unsafe { libc::fcntl(*number, libc::F_GETFD) } != -1);
        }
        Ok(Some(Self { descriptors, placeholder }))
    }

    fn release(self) -> io::Result<()> {
        for descriptor in self.descriptors {
            // SAFETY: the number stays open, so no later file can get it while its owner lives.
            check(unsafe { libc::dup3(self.placeholder.as_raw_fd(), descriptor, libc::O_CLOEXEC) })?;
        }
        Ok(())
    }
}

/// Where glibc keeps the calling thread's id, by which its locks know their owners.
///
/// It has no `fork` that takes a cgroup or namespaces, but it does describe this field, for debuggers.
fn cached_thread_id() -> io::Result<*const libc::pid_t> {
    let unknown = || io::Error::other("the C library is not glibc 2.34 or later");
    let Some(&[libc::pid_t::BITS, 1, offset]) = describe_thread_id() else { return Err(unknown()) };
    // SAFETY: `pthread_self` has no conditions. In glibc it is the address of the thread's structure.
    let thread = usize::try_from(unsafe { libc::pthread_self() }).map_err(io::Error::other)?;
    let place = ptr::with_exposed_provenance::<libc::pid_t>(thread + offset as usize);
    // SAFETY: the field lies within that structure, which lives as long as this thread.
    let is_current = unsafe { place.read() } == rustix::thread::gettid().as_raw_pid();
    is_current.then_some(place).ok_or_else(unknown)
}

/// The field's size in bits, its count and its offset.
#[cfg(target_feature = "crt-static")]
fn describe_thread_id() -> Option<&'static [u32; 3]> {
    unsafe extern "C" {
        safe static _thread_db_pthread_tid: [u32; 3];
    }
    Some(&_thread_db_pthread_tid)
}

/// The same, from the shared library, where the symbol is not for linking to.
#[cfg(not(target_feature = "crt-static"))]
fn describe_thread_id() -> Option<&'static [u32; 3]> {
    // SAFETY: the name is a C string, and the symbol is three constant numbers.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_thread_db_pthread_tid".as_ptr()).cast::<[u32; 3]>().as_ref() }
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

pub(crate) fn ensure_single_thread() -> io::Result<()> {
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

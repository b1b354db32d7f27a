//! The system calls that the server may make: those of std, tokio, SQLite and glibc for files, sockets,
//! memory and threads. It runs no program, loads no code and reaches no other process.
//!
//! A call that is not here fails with `ENOSYS`, and one with other arguments with `EPERM`.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{FICLONE, FIOCLEX, FIONBIO, FIONREAD, TCGETS, TCGETS2, TIOCGWINSZ, TIOCOUTQ};
use linux_raw_sys::net::{AF_UNIX, SOCK_SEQPACKET, SOCK_STREAM};

use super::FilterAction::Allow;
use super::policy::{self, FORBID, NAMESPACES, SOCKET_TYPE_MASK, only};
use super::{SyscallRule, Test};

#[rustfmt::skip]
const ALLOWED: &[&[u32]] = &[
    // Opening, reading and writing files.
    &[
        __NR_openat, __NR_openat2, __NR_close, __NR_close_range, __NR_dup, __NR_dup3, __NR_flock, __NR_lseek,
        __NR_read, __NR_readv, __NR_pread64, __NR_preadv, __NR_preadv2, __NR_write, __NR_writev, __NR_pwrite64,
        __NR_pwritev, __NR_pwritev2, __NR_sendfile, __NR_copy_file_range, __NR_splice, __NR_pipe2,
        __NR_ftruncate, __NR_fallocate, __NR_fadvise64, __NR_fsync, __NR_fdatasync, __NR_sync_file_range,
    ],
    // Names and attributes.
    &[
        __NR_getcwd, __NR_getdents64, __NR_mkdirat, __NR_linkat, __NR_readlinkat, __NR_unlinkat, __NR_renameat,
        __NR_renameat2, __NR_faccessat, __NR_faccessat2, __NR_fstat, __NR_newfstatat, __NR_statx, __NR_statfs,
        __NR_fstatfs, __NR_utimensat, __NR_fchmod, __NR_fchmodat, __NR_fchown,
    ],
    // Waiting for events.
    &[
        __NR_ppoll, __NR_pselect6, __NR_epoll_create1, __NR_epoll_ctl, __NR_epoll_pwait, __NR_epoll_pwait2,
        __NR_eventfd2, __NR_timerfd_create, __NR_timerfd_gettime, __NR_timerfd_settime,
    ],
    // Its own memory.
    &[__NR_brk, __NR_munmap, __NR_mremap, __NR_msync, __NR_madvise, __NR_membarrier],
    // Its own threads.
    &[
        __NR_exit, __NR_exit_group, __NR_futex, __NR_rseq, __NR_set_robust_list, __NR_sched_yield,
        __NR_sched_getaffinity, __NR_getcpu,
    ],
    // Receiving signals.
    &[__NR_rt_sigaction, __NR_rt_sigprocmask, __NR_rt_sigreturn, __NR_sigaltstack, __NR_restart_syscall],
    // Clocks.
    &[__NR_clock_getres, __NR_clock_gettime, __NR_gettimeofday, __NR_nanosleep, __NR_clock_nanosleep],
    // Sockets, once they have been made.
    &[
        __NR_bind, __NR_listen, __NR_accept, __NR_accept4, __NR_connect, __NR_shutdown, __NR_getsockname,
        __NR_getpeername, __NR_getsockopt, __NR_sendto, __NR_sendmsg, __NR_sendmmsg, __NR_recvfrom,
        __NR_recvmsg, __NR_recvmmsg,
    ],
    // Facts about itself and the system.
    &[
        __NR_getpid, __NR_gettid, __NR_getuid, __NR_geteuid, __NR_getgid, __NR_getegid, __NR_getrlimit,
        __NR_getrusage, __NR_uname, __NR_sysinfo, __NR_getrandom,
    ],
    // Older forms of the calls above, and the call that the kernel makes when the host traces a function.
    #[cfg(target_arch = "x86_64")]
    &[
        __NR_open, __NR_dup2, __NR_pipe, __NR_mkdir, __NR_link, __NR_readlink, __NR_unlink, __NR_rmdir,
        __NR_rename, __NR_access, __NR_stat, __NR_lstat, __NR_utimes, __NR_chmod, __NR_poll, __NR_select,
        __NR_epoll_wait, __NR_time, __NR_uretprobe,
    ],
];

/// The last is also `SIOCOUTQ`, which tells how much a socket has yet to send.
const IOCTLS: [u32; 8] = [FICLONE, FIOCLEX, FIONBIO, FIONREAD, TCGETS, TCGETS2, TIOCGWINSZ, TIOCOUTQ];

pub(super) fn rules(pid: u32, unix_sockets: bool) -> Vec<(u32, SyscallRule)> {
    let plain = ALLOWED.iter().copied().flatten().map(|number| (*number, SyscallRule::always(Allow)));
    let first_is = |values: &[u32]| only(Test::argument(0, values), FORBID);
    let no_code = || only(Test::argument(2, &[0]).masked(PROT_EXEC), FORBID);
    let conditional = [
        // glibc falls back to this from `clone3`, whose flags a filter cannot read.
        (__NR_clone, only(Test::argument(0, &[CLONE_THREAD]).masked(CLONE_THREAD | NAMESPACES), FORBID)),
        (__NR_mmap, no_code()),
        (__NR_mprotect, no_code()),
        // All servers are one user, so the kernel would let them signal and limit each other.
        (__NR_kill, first_is(&[pid])),
        (__NR_tgkill, first_is(&[pid])),
        (__NR_prlimit64, first_is(&[0, pid])),
        (__NR_fcntl, fcntl()),
        (__NR_prctl, first_is(&[libc::PR_GET_NAME, libc::PR_SET_NAME].map(i32::cast_unsigned))),
        (__NR_ioctl, only(Test::argument(1, &IOCTLS), FORBID)),
        (__NR_setsockopt, policy::setsockopt()),
        (__NR_socket, socket(unix_sockets)),
        (__NR_socketpair, socketpair()),
    ];
    plain.chain(conditional).collect()
}

/// A descriptor's owner is sent signals.
fn fcntl() -> SyscallRule {
    SyscallRule { cases: vec![(vec![Test::argument(1, &[F_SETOWN, F_SETOWN_EX])], FORBID)], otherwise: Allow }
}

/// The host's abstract sockets are in no directory, so a root of its own does not keep the server from them.
fn socket(unix_sockets: bool) -> SyscallRule {
    let mut rule = policy::socket();
    if !unix_sockets {
        rule.cases.insert(0, (vec![Test::argument(0, &[AF_UNIX])], FORBID));
    }
    rule
}

/// One of a pair of datagram sockets could still send to any address.
fn socketpair() -> SyscallRule {
    let connected = Test::argument(1, &[SOCK_STREAM, SOCK_SEQPACKET]).masked(SOCKET_TYPE_MASK);
    SyscallRule { cases: vec![(vec![Test::argument(0, &[AF_UNIX]), connected], Allow)], otherwise: FORBID }
}

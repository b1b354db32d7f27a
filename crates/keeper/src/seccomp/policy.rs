//! The rule for every system call, including those that depend on their arguments.

use forkyard_linux::seccomp::notify::PASS;
use forkyard_protocol::sensors::LARGE_ALLOCATION_BYTES;
use libc::{IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP};
use linux_raw_sys::general::{
    __NR_clone, __NR_clone3, __NR_copy_file_range, __NR_fallocate, __NR_fstatfs, __NR_ioctl,
    __NR_personality, __NR_prlimit64, __NR_seccomp, __NR_setrlimit, __NR_setsockopt, __NR_socket,
    __NR_socketpair, __NR_statfs, __NR_sysinfo, __NR_unshare, CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET,
    CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWTIME, CLONE_NEWUSER, CLONE_NEWUTS, RLIMIT_CORE,
};
use linux_raw_sys::ioctl::{FICLONE, FICLONERANGE, TIOCLINUX, TIOCSETD, TIOCSTI};
use linux_raw_sys::net::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM, TCP_ULP,
};
use linux_raw_sys::netlink::NETLINK_ROUTE;
use rustix::io::Errno;

use super::FilterAction::{self, Allow, Fail, Notify, Skip};
use super::{SyscallRule, Test, UNKNOWN, calls};

pub(super) const FORBID: FilterAction = Fail(Errno::PERM);

pub(super) const NAMESPACES: u32 =
    CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;

/// The rest of a socket's type is flags.
pub(super) const SOCKET_TYPE_MASK: u32 = 0xf;

pub(super) fn rules(clone_pass: Option<u64>) -> Vec<(u32, SyscallRule)> {
    let lists = [(calls::ALLOWED, Allow), (calls::FORBIDDEN, FORBID)];
    let plain = lists.into_iter().flat_map(|(list, verdict)| {
        list.iter().copied().flatten().map(move |number| (*number, SyscallRule::always(verdict)))
    });
    let conditional = [
        // In `clone`, the bit for a time namespace is part of the exit signal.
        (__NR_clone, without_flags(NAMESPACES)),
        (__NR_unshare, without_flags(NAMESPACES | CLONE_NEWTIME)),
        (__NR_clone3, clone3(clone_pass)),
        (__NR_ioctl, ioctl(Allow)),
        (__NR_personality, personality()),
        (__NR_prlimit64, prlimit()),
        (__NR_setrlimit, setrlimit()),
        (__NR_setsockopt, setsockopt()),
        (__NR_socket, socket()),
        (__NR_socketpair, only(Test::argument(0, &[AF_UNIX]), Fail(Errno::AFNOSUPPORT))),
    ];
    plain.chain(conditional).collect()
}

/// A clone is charged to no quota, so one from another drive would take a drive past its size. Programs take
/// this error to mean two filesystems, and copy the bytes.
pub(super) fn without_clones() -> Vec<(u32, SyscallRule)> {
    let apart = Fail(Errno::XDEV);
    vec![(__NR_ioctl, ioctl(apart)), (__NR_copy_file_range, SyscallRule::always(apart))]
}

pub const SUPERVISED_CALLS: [u32; 4] = [__NR_statfs, __NR_fstatfs, __NR_sysinfo, __NR_fallocate];

/// The kernel would answer these for the host or the pool, and not for the sandbox. They confine nothing.
pub(super) fn supervised() -> Vec<(u32, SyscallRule)> {
    let length = || Test::argument(3, &[0]);
    let is_small = vec![length().masked(!(LARGE_ALLOCATION_BYTES - 1)), length().high_half()];
    let unless = |tests| SyscallRule { cases: vec![(tests, Allow)], otherwise: Notify };
    let rule = |number| unless(if number == __NR_fallocate { is_small.clone() } else { presents(PASS) });
    SUPERVISED_CALLS.into_iter().map(|number| (number, rule(number))).collect()
}

/// A process can have one listener only, and `runsc` would not start if its own were refused as busy. It takes
/// this error to mean a kernel without any, and uses `ptrace`.
pub(super) fn without_listeners() -> Vec<(u32, SyscallRule)> {
    const NEW_LISTENER: u32 = 1 << 3;
    vec![(__NR_seccomp, only(Test::argument(1, &[0]).masked(NEW_LISTENER), Fail(Errno::INVAL)))]
}

/// Passes if the third argument is `pass`.
fn presents(pass: u64) -> Vec<Test> {
    let [low, high] = [pass & u64::from(u32::MAX), pass >> 32].map(|half| u32::try_from(half).unwrap_or(0));
    vec![Test::argument(2, &[low]), Test::argument(2, &[high]).high_half()]
}

pub(super) fn only(test: Test, otherwise: FilterAction) -> SyscallRule {
    SyscallRule { cases: vec![(vec![test], Allow)], otherwise }
}

fn without_flags(flags: u32) -> SyscallRule {
    only(Test::argument(0, &[0]).masked(flags), FORBID)
}

/// A filter cannot read the flags of `clone3`, so programs are made to fall back to `clone`.
///
/// A guest that learnt the agent's pass would gain no namespace by it: it may make no user
/// namespace, and lacks the capability for the others.
fn clone3(pass: Option<u64>) -> SyscallRule {
    SyscallRule { cases: pass.map(|pass| (presents(pass), Allow)).into_iter().collect(), otherwise: UNKNOWN }
}

fn ioctl(cloning: FilterAction) -> SyscallRule {
    const TYPE_MASK: u32 = 0xff00;
    const BTRFS_TYPE: u32 = 0x9400;
    let request = |values: &[u32]| Test::argument(1, values);
    let cases = vec![
        // `cp` clones files with these two, which have btrfs's type.
        (vec![request(&[FICLONE, FICLONERANGE])], cloning),
        // The others could make subvolumes outside the quota.
        (vec![request(&[BTRFS_TYPE]).masked(TYPE_MASK)], FORBID),
        // Two type into a terminal as if its user had; the third loads obscure line disciplines.
        (vec![request(&[TIOCSTI, TIOCLINUX, TIOCSETD])], FORBID),
    ];
    SyscallRule { cases, otherwise: Allow }
}

/// Other personalities weaken the kernel's defences, by mapping page zero for one.
fn personality() -> SyscallRule {
    const QUERY: u32 = u32::MAX;
    const LINUX_32: u32 = 0x8;
    // Debuggers and sanitizers turn address randomization off.
    let harmless = LINUX_32 | (libc::UNAME26 | libc::ADDR_NO_RANDOMIZE).cast_unsigned();
    let cases = [Test::argument(0, &[QUERY]), Test::argument(0, &[0]).masked(!harmless)];
    SyscallRule { cases: cases.map(|test| (vec![test], Allow)).to_vec(), otherwise: FORBID }
}

/// A guest's limit on core files stays at the one byte that keeps the host's core handler from running.
/// Any process could otherwise lower it, and at zero the kernel does pipe a dump to that handler.
///
/// The call seems to succeed, since programs that guard secrets refuse to run if it fails.
fn setrlimit() -> SyscallRule {
    SyscallRule { cases: vec![(vec![Test::argument(0, &[RLIMIT_CORE])], Skip)], otherwise: Allow }
}

/// As [`setrlimit`]. A call that both sets and reads the limit fails, as skipping it would read nothing.
fn prlimit() -> SyscallRule {
    let (new, old) = (2, 3);
    let core = || Test::argument(1, &[RLIMIT_CORE]);
    let without =
        |pointer| vec![core(), Test::argument(pointer, &[0]), Test::argument(pointer, &[0]).high_half()];
    SyscallRule {
        cases: vec![(without(new), Allow), (without(old), Skip), (vec![core()], FORBID)],
        otherwise: Allow,
    }
}

/// `TCP_ULP` attaches the kernel's TLS and the like, which have a record of exploits. Libraries take
/// this error to mean a kernel without them, and do the work themselves.
pub(super) fn setsockopt() -> SyscallRule {
    let upper_layer = vec![Test::argument(1, &[IPPROTO_TCP.cast_unsigned()]), Test::argument(2, &[TCP_ULP])];
    SyscallRule { cases: vec![(upper_layer, Fail(Errno::NOENT))], otherwise: Allow }
}

/// Any other family or protocol would have the kernel load rarely used code for the guest.
pub(super) fn socket() -> SyscallRule {
    let family = |values: &[u32]| Test::argument(0, values);
    let internet = || family(&[AF_INET, AF_INET6]);
    let kind = |values: &[u32]| Test::argument(1, values).masked(SOCKET_TYPE_MASK);
    let protocols =
        [IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6].map(i32::cast_unsigned);
    let cases = vec![
        (vec![family(&[AF_UNIX])], Allow),
        (vec![internet(), kind(&[SOCK_STREAM, SOCK_DGRAM]), Test::argument(2, &protocols)], Allow),
        (vec![internet(), kind(&[SOCK_RAW])], FORBID),
        // The C library lists addresses with this.
        (vec![family(&[AF_NETLINK]), Test::argument(2, &[NETLINK_ROUTE])], Allow),
        // `sudo` and PAM take this error to mean a kernel without auditing, and carry on.
        (vec![family(&[AF_INET, AF_INET6, AF_NETLINK])], Fail(Errno::PROTONOSUPPORT)),
    ];
    SyscallRule { cases, otherwise: Fail(Errno::AFNOSUPPORT) }
}

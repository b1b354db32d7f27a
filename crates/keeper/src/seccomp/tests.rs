//! Runs the compiled filter in a small interpreter, against the policy and against known calls.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{BTRFS_IOC_SUBVOL_CREATE, FICLONE, TCGETS, TIOCSTI};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::FilterAction::{Allow, Fail, Notify, Skip};
use super::*;

const PASS: u64 = 0x0123_4567_89ab_cdef;
const SERVER: u32 = 4321;

fn compile(pass: Option<u64>) -> Vec<Instruction> {
    Profile::Tool.compile(pass)
}

/// The kernel's `seccomp_data`.
struct SeccompData(Vec<u8>);

impl SeccompData {
    fn new(architecture: u32, number: u32, arguments: impl IntoIterator<Item = u64>) -> Self {
        let header = [number, architecture, 0, 0].into_iter().flat_map(u32::to_ne_bytes);
        Self(header.chain(arguments.into_iter().flat_map(u64::to_ne_bytes)).collect())
    }

    fn word(&self, offset: u32) -> u32 {
        u32::from_ne_bytes(*self.0[offset as usize..].first_chunk().unwrap())
    }
}

fn run(filter: &[Instruction], call: &SeccompData) -> FilterAction {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let Instruction { code, skip_if_true, skip_if_false, operand } = filter[next];
        let skip = |taken| usize::from(if taken { skip_if_true } else { skip_if_false });
        next += 1;
        match u32::from(code) {
            code if code == libc::BPF_LD | libc::BPF_W | libc::BPF_ABS => accumulator = call.word(operand),
            code if code == libc::BPF_ALU | libc::BPF_AND => accumulator &= operand,
            code if code == libc::BPF_JMP | libc::BPF_JEQ => next += skip(accumulator == operand),
            code if code == libc::BPF_JMP | libc::BPF_JGE => next += skip(accumulator >= operand),
            libc::BPF_RET if operand == libc::SECCOMP_RET_ALLOW => return Allow,
            libc::BPF_RET if operand == libc::SECCOMP_RET_ERRNO => return Skip,
            libc::BPF_RET if operand == libc::SECCOMP_RET_USER_NOTIF => return Notify,
            libc::BPF_RET => {
                return Fail(Errno::from_raw_os_error((operand ^ libc::SECCOMP_RET_ERRNO).cast_signed()));
            }
            code => panic!("unknown opcode {code:#x}"),
        }
    }
}

fn by_the_rule(rule: &SyscallRule, call: &SeccompData) -> FilterAction {
    let passes = |test: &Test| test.values.contains(&(call.word(test.offset) & test.mask));
    rule.cases
        .iter()
        .find(|(tests, _)| tests.iter().all(passes))
        .map_or(rule.otherwise, |(_, verdict)| *verdict)
}

fn verdict(number: u32, arguments: impl IntoIterator<Item = u64>) -> FilterAction {
    run(&compile(Some(PASS)), &SeccompData::new(NATIVE_ARCHITECTURE, number, arguments))
}

/// Values that the rules mention, so that their cases are reached, and any others.
fn argument() -> impl Strategy<Value = u64> {
    let tests =
        policy::rules(Some(PASS)).into_iter().flat_map(|(_, rule)| rule.cases).flat_map(|(tests, _)| tests);
    let mentioned: Vec<_> = tests.flat_map(|test| test.values).map(u64::from).chain([PASS]).collect();
    prop_oneof![4 => prop::sample::select(mentioned), 1 => 0..64_u64, 1 => any::<u64>()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_filter_agrees_with_the_policy_on_every_call(
        arguments in [argument(), argument(), argument(), argument()],
        pass in prop::option::of(Just(PASS)),
    ) {
        let (filter, rules) = (compile(pass), BTreeMap::from_iter(policy::rules(pass)));
        for number in 0..1024 {
            let call = SeccompData::new(NATIVE_ARCHITECTURE, number, arguments);
            let expected = rules.get(&number).map_or(UNKNOWN, |rule| by_the_rule(rule, &call));
            prop_assert_eq!(run(&filter, &call), expected, "call {}", number);
        }
    }
}

#[test]
fn no_call_has_two_rules() {
    for rules in [policy::rules(None), server::rules(SERVER, true)] {
        assert_eq!(rules.len(), BTreeMap::from_iter(rules).len());
    }
}

#[test]
fn other_abis_are_refused() {
    const I386: u32 = 0x4000_0003;
    const X32_BIT: u32 = 0x4000_0000;
    assert_eq!(verdict(__NR_read, [0; 3]), Allow);
    assert_eq!(run(&compile(None), &SeccompData::new(I386, __NR_read, [0; 3])), UNKNOWN);
    assert_eq!(verdict(__NR_read | X32_BIT, [0; 3]), UNKNOWN);
}

#[test]
fn threads_can_be_made_but_namespaces_cannot() {
    for number in [__NR_clone, __NR_unshare] {
        assert_eq!(verdict(number, [(CLONE_FS | CLONE_FILES).into(), 0, 0]), Allow);
        assert_eq!(verdict(number, [(CLONE_FS | CLONE_NEWUSER).into(), 0, 0]), Fail(Errno::PERM));
    }
}

#[test]
fn clone3_needs_the_whole_pass() {
    assert_eq!(verdict(__NR_clone3, [0, 0, PASS]), Allow);
    for wrong in [0, PASS ^ 1, PASS ^ (1 << 63)] {
        assert_eq!(verdict(__NR_clone3, [0, 0, wrong]), UNKNOWN);
    }
    assert_eq!(run(&compile(None), &SeccompData::new(NATIVE_ARCHITECTURE, __NR_clone3, [0; 3])), UNKNOWN);
}

#[test]
fn high_bits_do_not_disguise_an_ioctl() {
    let ioctl = |request: u32| verdict(__NR_ioctl, [0, u64::from(request) | (1 << 32), 0]);
    assert_eq!([TCGETS, FICLONE].map(ioctl), [Allow; 2]);
    assert_eq!([TIOCSTI, BTRFS_IOC_SUBVOL_CREATE].map(ioctl), [Fail(Errno::PERM); 2]);
}

#[test]
fn the_core_limit_can_be_read_but_not_changed() {
    let (core, files) = (RLIMIT_CORE.into(), RLIMIT_NOFILE.into());
    for pointer in [0x1000, 1 << 32] {
        assert_eq!(verdict(__NR_setrlimit, [core, pointer]), Skip);
        assert_eq!(verdict(__NR_prlimit64, [0, core, pointer, 0]), Skip);
        assert_eq!(verdict(__NR_prlimit64, [0, core, pointer, pointer]), Fail(Errno::PERM));
        assert_eq!(verdict(__NR_prlimit64, [0, core, 0, pointer]), Allow);
        assert_eq!(verdict(__NR_setrlimit, [files, pointer]), Allow);
        assert_eq!(verdict(__NR_prlimit64, [0, files, pointer, pointer]), Allow);
    }
}

#[test]
fn tcp_takes_options_but_no_upper_layer() {
    let set = |level: i32, name: i32| {
        verdict(__NR_setsockopt, [3, level, name].map(|value| value.cast_unsigned().into()))
    };
    assert_eq!(set(libc::IPPROTO_TCP, libc::TCP_NODELAY), Allow);
    assert_eq!(set(libc::SOL_SOCKET, libc::TCP_ULP), Allow);
    assert_eq!(set(libc::IPPROTO_TCP, libc::TCP_ULP), Fail(Errno::NOENT));
}

#[test]
fn only_everyday_sockets_can_be_made() {
    let socket =
        |arguments: [i32; 3]| verdict(__NR_socket, arguments.map(|value| value.cast_unsigned().into()));
    assert_eq!(socket([libc::AF_INET6, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0]), Allow);
    assert_eq!(socket([libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE]), Allow);
    assert_eq!(socket([libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_AUDIT]), Fail(Errno::PROTONOSUPPORT));
    assert_eq!(socket([libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_SCTP]), Fail(Errno::PROTONOSUPPORT));
    assert_eq!(socket([libc::AF_INET, libc::SOCK_SEQPACKET, 0]), Fail(Errno::PROTONOSUPPORT));
    assert_eq!(socket([libc::AF_VSOCK, libc::SOCK_STREAM, 0]), Fail(Errno::AFNOSUPPORT));
}

#[test]
fn a_sandbox_differs_from_a_tool_only_in_the_calls_that_its_agent_answers() {
    let filters = [Profile::Tool, Profile::Sandbox, Profile::Gvisor].map(|profile| profile.compile(None));
    for number in 0..1024 {
        let call = SeccompData::new(NATIVE_ARCHITECTURE, number, [1, 1, 1, 1 << 32]);
        let [tool, sandbox, gvisor] = filters.each_ref().map(|filter| run(filter, &call));
        let expected = if SUPERVISED_CALLS.contains(&number) { (Notify, Notify) } else { (tool, Allow) };
        assert_eq!((sandbox, gvisor), expected, "call {number}");
    }
}

#[test]
fn small_allocations_and_the_listeners_own_calls_reach_the_kernel() {
    let large = u64::from(forkyard_protocol::sensors::LARGE_ALLOCATION_BYTES);
    for profile in [Profile::Sandbox, Profile::SandboxWithoutClones, Profile::Gvisor] {
        let filter = profile.compile(Some(PASS));
        let verdict = |number, arguments: [u64; 4]| {
            run(&filter, &SeccompData::new(NATIVE_ARCHITECTURE, number, arguments))
        };
        assert_eq!(
            [large - 1, large].map(|length| verdict(__NR_fallocate, [3, 0, 0, length])),
            [Allow, Notify]
        );
        assert_eq!(verdict(__NR_fstatfs, [3, 1, forkyard_linux::seccomp::notify::PASS, 0]), Allow);
    }
}

fn verdict_on_server(number: u32, arguments: [u32; 3]) -> FilterAction {
    run(
        &compile_for_server(SERVER, false),
        &SeccompData::new(NATIVE_ARCHITECTURE, number, arguments.map(u64::from)),
    )
}

#[test]
fn the_server_starts_threads_but_no_process_or_program() {
    let thread = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;
    assert_eq!(verdict_on_server(__NR_clone, [thread, 0, 0]), Allow);
    for flags in [SIGCHLD, CLONE_VM | CLONE_VFORK, thread | CLONE_NEWNET] {
        assert_eq!(verdict_on_server(__NR_clone, [flags, 0, 0]), Fail(Errno::PERM));
    }
    for number in [__NR_clone3, __NR_execve, __NR_execveat, __NR_unshare, __NR_ptrace, __NR_io_uring_setup] {
        assert_eq!(verdict_on_server(number, [0; 3]), UNKNOWN);
    }
    for number in [__NR_mmap, __NR_mprotect] {
        assert_eq!(verdict_on_server(number, [0, 0, PROT_READ | PROT_WRITE]), Allow);
        assert_eq!(verdict_on_server(number, [0, 0, PROT_READ | PROT_EXEC]), Fail(Errno::PERM));
    }
}

#[test]
fn the_server_reaches_no_other_process() {
    for number in [__NR_kill, __NR_tgkill, __NR_prlimit64] {
        assert_eq!(verdict_on_server(number, [SERVER, 0, 0]), Allow);
        for other in [SERVER + 1, u32::MAX] {
            assert_eq!(verdict_on_server(number, [other, 0, 0]), Fail(Errno::PERM));
        }
    }
    assert_eq!(verdict_on_server(__NR_kill, [0; 3]), Fail(Errno::PERM));
    assert_eq!(verdict_on_server(__NR_fcntl, [3, F_SETOWN, SERVER + 1]), Fail(Errno::PERM));
    assert_eq!(verdict_on_server(__NR_ioctl, [2, TIOCSTI, 0]), Fail(Errno::PERM));

    let [unix, stream, datagram] =
        [libc::AF_UNIX, libc::SOCK_STREAM, libc::SOCK_DGRAM].map(i32::cast_unsigned);
    assert_eq!(verdict_on_server(__NR_socket, [unix, stream, 0]), Fail(Errno::PERM));
    assert_eq!(verdict_on_server(__NR_socketpair, [unix, datagram, 0]), Fail(Errno::PERM));
    let socket = SeccompData::new(NATIVE_ARCHITECTURE, __NR_socket, [unix, stream, 0].map(u64::from));
    assert_eq!(run(&compile_for_server(SERVER, true), &socket), Allow);
}

#[test]
fn no_call_of_the_servers_is_skipped_in_silence() {
    for (number, SyscallRule { cases, otherwise }) in server::rules(SERVER, true) {
        assert!(otherwise != Skip && cases.iter().all(|(_, verdict)| *verdict != Skip), "call {number}");
    }
}

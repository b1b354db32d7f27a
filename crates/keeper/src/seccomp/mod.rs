//! The system calls that a guest may make, which [`calls`] and [`policy`] name, and those of the [`server`].
//! This compiles them.
//!
//! The filter is a binary search over runs of call numbers that share a rule. The kernel installs
//! that ten times as fast as a plain list, and it is installed at every launch.

mod calls;
mod policy;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use forkyard_linux::seccomp::Instruction;
use rustix::io::Errno;

pub use self::policy::SUPERVISED_CALLS;

/// The opcodes of classic BPF, each with a constant operand.
const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

/// Offsets in the kernel's `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
const NATIVE_ARCHITECTURE: u32 = 0xc000_00b7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FilterAction {
    Allow,
    Fail(Errno),
    /// The call returns zero without running.
    Skip,
    /// The sandbox's PID 1 answers the call, or lets it run.
    Notify,
}

/// For calls that no rule names, and for other ABIs. Programs take it for an older kernel and fall back.
const UNKNOWN: FilterAction = FilterAction::Fail(Errno::NOSYS);

/// The first case whose tests all pass decides.
#[derive(Clone, Debug, PartialEq, Eq)]
struct SyscallRule {
    cases: Vec<(Vec<Test>, FilterAction)>,
    otherwise: FilterAction,
}

/// Passes if 32 bits of an argument, once masked, are one of `values`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Test {
    offset: u32,
    mask: u32,
    values: Vec<u32>,
}

impl SyscallRule {
    fn always(verdict: FilterAction) -> Self {
        Self { cases: Vec::new(), otherwise: verdict }
    }
}

impl Test {
    /// Tests the low half of an argument, which for an `int` is all that the kernel reads.
    fn argument(index: u32, values: &[u32]) -> Self {
        Self { offset: ARGUMENTS + 8 * index, mask: u32::MAX, values: values.to_vec() }
    }

    fn high_half(self) -> Self {
        Self { offset: self.offset + 4, ..self }
    }

    fn masked(self, mask: u32) -> Self {
        Self { mask, ..self }
    }
}

/// Whom a filter is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profile {
    Tool,
    /// A container, or a virtual machine's jail.
    Sandbox,
    /// The same, if its files may not be cloned.
    SandboxWithoutClones,
    /// It confines itself, so this only [supervises](policy::supervised).
    Gvisor,
}

impl Profile {
    pub const ALL: [Self; 4] = [Self::Tool, Self::Sandbox, Self::SandboxWithoutClones, Self::Gvisor];

    /// With a `clone_pass`, `clone3` is allowed to those who present it.
    pub fn compile(self, clone_pass: Option<u64>) -> Vec<Instruction> {
        let (confined, supervised) = (policy::rules(clone_pass), policy::supervised());
        match self {
            Self::Tool => assemble(confined, UNKNOWN),
            Self::Sandbox => assemble([confined, supervised].concat(), UNKNOWN),
            Self::SandboxWithoutClones => {
                assemble([confined, supervised, policy::without_clones()].concat(), UNKNOWN)
            }
            Self::Gvisor => assemble([supervised, policy::without_listeners()].concat(), FilterAction::Allow),
        }
    }
}

/// Compiles the policy of the server whose process id is `pid`.
pub fn compile_for_server(pid: u32, unix_sockets: bool) -> Vec<Instruction> {
    assemble(server::rules(pid, unix_sockets), UNKNOWN)
}

/// Of two rules for one call, the later stands.
fn assemble(rules: Vec<(u32, SyscallRule)>, otherwise: FilterAction) -> Vec<Instruction> {
    let mut filter = vec![
        statement(LOAD, ARCHITECTURE),
        jump(JUMP_IF_EQUAL, NATIVE_ARCHITECTURE, 1, 0),
        decide(otherwise),
        statement(LOAD, NUMBER),
    ];
    filter.extend(search(&runs(rules.into_iter().collect(), otherwise)));
    filter
}

/// The first number of each run, and its rule. The last run is unknown calls, x32's among them.
fn runs(mut rules: BTreeMap<u32, SyscallRule>, otherwise: FilterAction) -> Vec<(u32, SyscallRule)> {
    let end = rules.last_key_value().map_or(0, |(number, _)| number + 1);
    let rule = |number| (number, rules.remove(&number).unwrap_or(SyscallRule::always(otherwise)));
    let mut runs: Vec<_> = (0..=end).map(rule).collect();
    runs.dedup_by(|later, earlier| later.1 == earlier.1);
    runs
}

fn search(runs: &[(u32, SyscallRule)]) -> Vec<Instruction> {
    if let [(_, rule)] = runs {
        let cases = rule.cases.iter().flat_map(|(tests, verdict)| case(tests, *verdict));
        return cases.chain([decide(rule.otherwise)]).collect();
    }
    let (lower, upper) = runs.split_at(runs.len() / 2);
    let below = search(lower);
    [vec![jump(JUMP_IF_AT_LEAST, upper[0].0, below.len(), 0)], below, search(upper)].concat()
}

/// Gives the verdict, or falls off its end at the first test that fails.
fn case(tests: &[Test], verdict: FilterAction) -> Vec<Instruction> {
    let Some((test, others)) = tests.split_first() else { return vec![decide(verdict)] };
    let rest = case(others, verdict);
    let mut code = vec![statement(LOAD, test.offset)];
    code.extend((test.mask != u32::MAX).then(|| statement(AND, test.mask)));
    for (value, remaining) in test.values.iter().zip((0..test.values.len()).rev()) {
        code.push(jump(JUMP_IF_EQUAL, *value, remaining, if remaining == 0 { rest.len() } else { 0 }));
    }
    [code, rest].concat()
}

fn decide(verdict: FilterAction) -> Instruction {
    let action = match verdict {
        FilterAction::Allow => libc::SECCOMP_RET_ALLOW,
        FilterAction::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno.raw_os_error().cast_unsigned(),
        FilterAction::Skip => libc::SECCOMP_RET_ERRNO,
        FilterAction::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    statement(RETURN, action)
}

fn statement(code: u16, operand: u32) -> Instruction {
    jump(code, operand, 0, 0)
}

fn jump(code: u16, operand: u32, if_true: usize, if_false: usize) -> Instruction {
    let skip = |count| u8::try_from(count).expect("the policy is small enough for short jumps");
    Instruction { code, skip_if_true: skip(if_true), skip_if_false: skip(if_false), operand }
}

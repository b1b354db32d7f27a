//! Lists the sandbox's processes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;

use forkyard_protocol::Name;
use forkyard_protocol::agent::{GuestProcess, MAX_ANSWER_BYTES, ProcessTable};

use crate::boot::BootedGuest;
use crate::{message, procfs};

const MAX_COMMAND_BYTES: u64 = 256;
/// Fixed by the kernel's interface, like the flag below.
const MS_PER_TICK: u64 = 10;
const KERNEL_THREAD: u64 = 0x0020_0000;

pub fn take(guest: &BootedGuest) -> ProcessTable {
    let found = largest_first();
    let (mut processes, mut names) = (Vec::new(), HashMap::new());
    // Some is left for what surrounds the list.
    let mut room = MAX_ANSWER_BYTES - 1024;
    for mut process in found {
        let Some(uid) = owner(process.pid) else { continue };
        process.user = Name(names.entry(uid).or_insert_with(|| guest.name_of(uid)).clone().into());
        process.command = arguments(process.pid).unwrap_or(process.command);
        let Some(left) = room.checked_sub(message::line(&process).len()) else {
            return ProcessTable { processes, truncated: true };
        };
        room = left;
        processes.push(process);
    }
    ProcessTable { processes, truncated: false }
}

/// Whether a thread can be found in a network namespace other than the agent's. Each look adds milliseconds to a save,
/// so a process without capabilities, which its threads would need to leave its namespace, is judged by its first.
pub fn has_nested_networks() -> bool {
    let network_of = |task: String| fs::read_link(format!("/proc/{task}/ns/net")).ok();
    let own = network_of("1".to_owned());
    let is_nested = |task| network_of(task).is_some_and(|network| Some(network) != own);
    procfs::processes().filter(|pid| *pid != 1).any(|pid| {
        is_nested(pid.to_string())
            || may_have_capabilities(pid)
                && procfs::threads(pid).any(|thread| is_nested(format!("{pid}/task/{thread}")))
    })
}

/// The set is in hexadecimal, but only zero matters.
fn may_have_capabilities(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/status"))
        .is_ok_and(|status| procfs::status_numbers(&status, "CapPrm").next() != Some(0))
}

/// All processes but PID 1, with no user yet and only their short names.
pub fn largest_first() -> Vec<GuestProcess> {
    let read = |pid| parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?);
    let mut found = Vec::from_iter(procfs::processes().filter(|pid| *pid != 1).filter_map(read));
    found.sort_by_key(|process| (Reverse(process.memory_bytes), process.pid));
    found
}

/// The line is as in `proc_pid_stat(5)`. Its second field is a name in brackets, which may hold any byte.
fn parse(pid: u32, stat: &[u8]) -> Option<GuestProcess> {
    let (open, close) =
        (stat.iter().position(|byte| *byte == b'(')?, stat.iter().rposition(|byte| *byte == b')')?);
    let fields: Vec<_> = str::from_utf8(&stat[close + 1..]).ok()?.split_ascii_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    (field(9)? & KERNEL_THREAD == 0).then_some(GuestProcess {
        pid,
        parent: field(4)?.try_into().ok()?,
        user: Name::default(),
        state: fields.first()?.chars().next()?,
        cpu_ms: (field(14)? + field(15)?) * MS_PER_TICK,
        memory_bytes: field(24)? * rustix::param::page_size() as u64,
        command: Name(stat.get(open + 1..close)?.to_vec()),
    })
}

/// The effective user.
fn owner(pid: u32) -> Option<u32> {
    procfs::status_numbers(&fs::read(format!("/proc/{pid}/status")).ok()?, "Uid").nth(1)
}

/// A process that has ended has none.
fn arguments(pid: u32) -> Option<Name> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(MAX_COMMAND_BYTES).read_to_end(&mut bytes).ok()?;
    let words: Vec<_> = bytes.split(|byte| *byte == 0).filter(|word| !word.is_empty()).collect();
    (!words.is_empty()).then(|| Name(words.join(&b' ')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let stat = b"7 (a) R 9 (\xff) S 3 7 7 0 -1 4194304 0 0 0 0 12 3 0 0 20 0 1 0 5 1000 2 0";
        let process = parse(7, stat).unwrap();
        assert_eq!((process.parent, process.state, process.cpu_ms), (3, 'S', 150));
        assert_eq!(process.command.to_string(), r"a) R 9 (\xff");
    }
}

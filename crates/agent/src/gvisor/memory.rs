//! Kills the largest process when the sandbox passes its memory limit.
//!
//! gVisor has no such killer, and at the host's limit the whole sandbox stalls or dies. So the host allows a
//! margin, and this acts within it. It protects only the guest: the host's limit holds whatever happens here.

use std::rc::Rc;
use std::time::Duration;
use std::{fs, iter};

use forkyard_protocol::agent::GuestProcess;
use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep};

use super::setuid::Callers;
use crate::process::Processes;
use crate::{census, procfs};

/// The memory is looked at again before a process that takes this many bytes a millisecond could reach the limit.
const FASTEST_ALLOCATION: u64 = 4 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a victim gets to give its memory back, before another is chosen.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// What the others may take meanwhile.
const GROWTH: u64 = 32 << 20;

pub async fn enforce(processes: Rc<Processes>, callers: Callers, limit: u64) {
    loop {
        let left = limit.saturating_sub(used().unwrap_or(0));
        if left == 0 {
            kill_largest(&processes, &callers, limit).await;
        }
        sleep(Duration::from_millis(left / FASTEST_ALLOCATION).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// What cannot be given back. gVisor counts the files of a tmpfs in this row too.
fn used() -> Option<u64> {
    Some(procfs::field(&fs::read_to_string("/proc/meminfo").ok()?, "AnonPages:")? * 1024)
}

async fn kill_largest(processes: &Processes, callers: &Callers, limit: u64) {
    let all = census::largest_first();
    let Some((victim, pid)) = all.first().and_then(|victim| Some((victim, id(victim)?))) else { return };
    // A setuid program counts as the child of the process that asked for it.
    let parent = |child: &GuestProcess| callers.borrow().get(&child.parent).copied().unwrap_or(child.parent);
    let ancestors = iter::successors(Some(victim), |child| all.iter().find(|it| it.pid == parent(child)));
    // An orphan is still in its command's process group.
    let group = rustix::process::getpgid(Some(pid)).ok();
    processes.count_memory_kill(ancestors.take(all.len()).filter_map(id).chain(group));
    let _ = rustix::process::kill_process(pid, Signal::KILL);
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while Instant::now() < deadline && holds_memory(victim.pid) {
        sleep(SHORTEST_PAUSE).await;
    }
    // gVisor frees it in the background, and counts it until then. More than that is another process's doing.
    let at_exit = used().unwrap_or(0);
    let is_enough = at_exit.saturating_sub(victim.memory_bytes) < limit;
    while is_enough
        && Instant::now() < deadline
        && used().is_some_and(|now| (limit..=at_exit + GROWTH).contains(&now))
    {
        sleep(SHORTEST_PAUSE).await;
    }
}

fn id(process: &GuestProcess) -> Option<Pid> {
    Pid::from_raw(process.pid.cast_signed())
}

fn holds_memory(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    procfs::status_numbers(&status, "VmRSS").any(|kibibytes| kibibytes > 0)
}

//! Holding a slot's processes still: for a pause, or so that a snapshot of its disk shows one instant.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::{Cgroups, Controller, SlotGroup, WORK, members};
use crate::error::{ErrorContext, Result, Unless, after_undoing};
use crate::seccomp::SUPERVISED_CALLS;
use crate::{host, wait};

/// A process freezes only once its system call has returned, and a write can take this long.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a freeze may take before the threads are looked at, and how long they then get to move on.
const STALL_TIMEOUT: Duration = Duration::from_millis(50);
const THAW_DURATION: Duration = Duration::from_millis(20);

/// Beside the slots: where KVM's threads are moved. They only tidy page tables, and end with their machine.
const KERNEL_THREADS: &str = "kernel-threads";
/// `PF_KTHREAD`, among a process's flags.
const KERNEL_THREAD_FLAG: u32 = 0x0020_0000;

/// Whether KVM's threads would have to be moved, and cannot be seen from this PID namespace.
pub fn kvm_hinders_freezing(cgroups: &Cgroups) -> bool {
    let setting = fs::read_to_string("/sys/module/kvm/parameters/nx_huge_pages").unwrap_or_default();
    waits_for_kvm(cgroups) && setting.trim() != "never" && !is_kernel_thread(Path::new("/proc"), "2")
}

fn waits_for_kvm(cgroups: &Cgroups) -> bool {
    cgroups.backend().freezer_waits_for_kvm(&host::kernel_release())
}

/// A jail's processes are in `work` itself, and a container has none there.
fn move_kernel_threads(work: &Path, destination: &Path, proc: &Path) -> Result<()> {
    let members = fs::read_to_string(work.join("cgroup.procs")).unwrap_or_default();
    for pid in members.lines().filter(|pid| is_kernel_thread(proc, pid)) {
        host::ensure_directory(destination, 0o755)?;
        host::set(destination.join("cgroup.procs"), pid)?;
    }
    Ok(())
}

/// The flags are the seventh field after the name, which a guest may have chosen.
fn is_kernel_thread(proc: &Path, pid: &str) -> bool {
    let stat = fs::read(proc.join(pid).join("stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let flags =
        stat.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(6)?.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & KERNEL_THREAD_FLAG != 0)
}

fn is_in_supervised_call(thread: u32) -> bool {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    call.split(' ')
        .next()
        .and_then(|number| number.parse().ok())
        .is_some_and(|it| SUPERVISED_CALLS.contains(&it))
}

impl SlotGroup<'_> {
    /// The caller holds the slot's freeze lock, so that only a halt thaws it meanwhile. A paused slot stays paused.
    pub fn while_frozen<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_paused() {
            return work();
        }
        self.pause()?;
        match work() {
            Ok(outcome) => self.thaw().map(|()| outcome),
            Err(error) => Err(after_undoing(error, self.thaw())),
        }
    }

    /// The caller holds the slot's freeze lock. After a failure the slot runs.
    pub fn pause(self) -> Result<()> {
        if waits_for_kvm(self.cgroups) {
            let destination = self.cgroups.first().join(KERNEL_THREADS);
            move_kernel_threads(&self.first().join(WORK), &destination, Path::new("/proc"))?;
        }
        // A slot that is not taken has nothing to hold still.
        let frozen =
            self.freeze().unless(ErrorKind::NotFound).step(format_args!("freeze slot {}", self.slot));
        frozen.map(drop).map_err(|error| after_undoing(error, self.thaw()))
    }

    pub fn is_paused(self) -> bool {
        self.is_frozen().unwrap_or(false)
    }

    /// Thaws the slot, for on cgroup version 1 a frozen process cannot die. If a snapshot is under way, the
    /// processes get their signal first, and so add nothing to it.
    pub fn thaw_to_kill(self) -> Result<()> {
        if self.is_paused() {
            self.freezer()
                .and_then(|group| members::signal_all(&group))
                .step(format_args!("kill slot {}", self.slot))?;
        }
        self.thaw()
    }

    pub fn thaw(self) -> Result<()> {
        let thawed = self.set_frozen(false).unless(ErrorKind::NotFound);
        thawed.map(drop).step(format_args!("thaw slot {}", self.slot))
    }

    /// A thread whose call the sandbox's PID 1 is answering cannot freeze, and nobody answers once that is frozen.
    fn freeze(self) -> io::Result<()> {
        let deadline = Instant::now() + FREEZE_TIMEOUT;
        loop {
            self.set_frozen(true)?;
            match wait::until(STALL_TIMEOUT, || self.is_frozen()) {
                Err(error) if error.kind() == ErrorKind::TimedOut && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            if members::threads(&self.freezer()?, self.cgroups.backend())?
                .into_iter()
                .any(is_in_supervised_call)
            {
                self.set_frozen(false)?;
                thread::sleep(THAW_DURATION);
            }
        }
    }

    fn set_frozen(self, frozen: bool) -> io::Result<()> {
        let (file, [freeze, thaw]) = self.cgroups.backend().files().freeze;
        host::try_set(self.freezer()?.join(file), if frozen { freeze } else { thaw })
    }

    fn is_frozen(self) -> io::Result<bool> {
        let (file, line) = self.cgroups.backend().files().frozen;
        Ok(fs::read_to_string(self.freezer()?.join(file))?.lines().any(|found| found == line))
    }

    fn freezer(self) -> io::Result<PathBuf> {
        self.with_controller(Controller::Freezer).ok_or_else(|| io::Error::other("there is no freezer"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_threads_leave_a_slot() {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("work/cgroup.procs", "7\n8\n9\n"),
            ("moved/cgroup.procs", ""),
            ("7/stat", "7 (kvm-nx-lpage-recovery-8) S 2 0 0 0 -1 2129984 0 0"),
            ("8/stat", "8 () S 2 0 0 0 -1 2129984 ) S 1 8 8 0 -1 4194560 0 0"),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        let moved = root.path().join("moved");
        move_kernel_threads(&root.path().join("work"), &moved, root.path()).unwrap();
        assert_eq!(host::read(moved.join("cgroup.procs")).unwrap(), "7");
    }
}

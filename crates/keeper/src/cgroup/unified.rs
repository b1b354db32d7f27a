//! Version 2: one hierarchy, with a group that is ours to manage and that outlasts the server.
//!
//! A group that hands controllers to its children may hold no process itself, so whoever is in it
//! moves to a leaf first.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use forkyard_linux::process::{self, Child, ForkOptions};
use forkyard_protocol::Slot;
use forkyard_protocol::agent::CgroupLayout;

use super::backend::{CgroupBackend, ControlFiles, IoAmounts, IoThrottles};
use super::{CONTROLLERS, Cgroups, Hierarchy, MOUNT_POINT, files, retry_while_busy};
use crate::error::{ErrorContext, Result, Unless, other};
use crate::host;

const FILES: ControlFiles = ControlFiles {
    threads: "cgroup.threads",
    freeze: ("cgroup.freeze", ["1", "0"]),
    frozen: ("cgroup.events", "frozen 1"),
    cpu_times: "cpu.stat",
    cpu_throttled: ("throttled_usec", 1000),
    memory_usage: "memory.current",
    memory_peak: "memory.peak",
    memory_events: "memory.events",
    memory_limits: &["memory.high", "memory.max"],
    inactive_cache: "inactive_file ",
    reclaimable: &["active_file ", "inactive_file ", "slab_reclaimable "],
};
const THROTTLES: [&str; 4] = ["rbps", "wbps", "riops", "wiops"];

/// What a group's children may limit.
const DELEGATED: &str = "+cpu +memory +pids";
/// Small enough that a sandbox which is woken meanwhile hardly notices.
const RECLAIM_STEP: u64 = 32 << 20;
const SLICE: &str = "system.slice";
/// Before this release KVM keeps a kernel thread in each machine's cgroup. The freezer waits for it, though it
/// never freezes one.
const KVM_FREEZES_SINCE: [u32; 3] = [6, 12, 2];

pub struct Unified;

impl CgroupBackend for Unified {
    fn description(&self) -> &'static str {
        "version 2, with the cpu, memory and pids controllers"
    }

    fn files(&self) -> &'static ControlFiles {
        &FILES
    }

    fn locate(&self, name: &str, membership: &str) -> Result<(Vec<Hierarchy>, Option<String>)> {
        let root = Path::new(MOUNT_POINT);
        let unit = Path::new("/run/systemd/system").exists().then(|| format!("{name}.service"));
        let path = if let Some(unit) = &unit {
            ensure_controllers(root)?;
            root.join(SLICE).join(unit)
        } else {
            let own = membership.lines().find_map(|line| line.strip_prefix("0::/"));
            let own = root.join(own.ok_or_else(|| other("/proc/self/cgroup names no version 2 group"))?);
            ensure_controllers(&own)?;
            own.join(name)
        };
        Ok((vec![Hierarchy { path, controllers: CONTROLLERS.to_vec() }], unit))
    }

    fn extend(&self, _cgroups: &mut Cgroups) -> Result<bool> {
        Ok(false)
    }

    fn prepare(&self, cgroups: &Cgroups) -> Result<()> {
        let group = cgroups.first();
        match (&cgroups.unit, group.parent()) {
            (Some(unit), _) => {
                if !group.exists() {
                    start_unit(unit)?;
                }
                move_to_leaf(group, "holder", host::read(group.join("cgroup.procs"))?.lines())?;
            }
            (None, Some(own)) if !group.exists() => {
                enable_controllers(own)?;
                enable_io(own)?;
                fs::create_dir(group).step(format_args!("make the cgroup {}", group.display()))?;
            }
            (None, _) => {}
        }
        host::set(group.join("cgroup.subtree_control"), DELEGATED)?;
        enable_io(group)
    }

    fn needs_agent_group(&self) -> bool {
        true
    }

    fn enable_children(&self, slot: &Path) -> Result<()> {
        retry_while_busy(|| host::try_set(slot.join("cgroup.subtree_control"), DELEGATED))
            .step("enable the slot's controllers")
    }

    fn delegate(&self, slot: &Path, work: &Path, max_leaves: u64, guest_root: u32) -> Result<()> {
        // Starting a process in another group takes this right on the two groups' common parent.
        files::hand_over(&slot.join("cgroup.procs"), guest_root)?;
        host::set(work.join("cgroup.subtree_control"), "+memory +pids")?;
        host::set(work.join("cgroup.max.depth"), 1)?;
        host::set(work.join("cgroup.max.descendants"), max_leaves)
    }

    fn limits_leaves(&self) -> bool {
        true
    }

    fn layout(&self, _hierarchies: u8) -> Result<CgroupLayout> {
        Ok(CgroupLayout::Unified { clone_pass: host::random()? })
    }

    /// The child is born in its group.
    fn fork(
        &self,
        slot: Slot,
        groups: &[PathBuf],
        options: ForkOptions<'_>,
        body: Box<dyn FnOnce(Result<()>) + '_>,
    ) -> Result<Child> {
        let group = groups.first().map(File::open).transpose().step("open the slot's cgroup")?;
        let options = ForkOptions { cgroup: group.as_ref().map(AsFd::as_fd), ..options };
        process::fork(options, || body(Ok(()))).step(format_args!("fork into slot {slot}"))
    }

    fn freezer_waits_for_kvm(&self, release: &str) -> bool {
        host::kernel_version(release) < KVM_FREEZES_SINCE
    }

    fn limit_cpu(&self, group: &Path, microseconds: u64) -> Result<()> {
        host::set(group.join("cpu.max"), microseconds)
    }

    fn cpu_ms(&self, group: &Path) -> Result<u64> {
        let microseconds = host::field(&host::read(group.join("cpu.stat"))?, "usage_usec");
        Ok(microseconds.ok_or_else(|| other("cpu.stat lacks usage_usec"))? / 1000)
    }

    fn limit_memory(&self, group: &Path, bytes: u64) -> Result<()> {
        host::set(group.join("memory.max"), bytes)?;
        files::limit_swap(&group.join("memory.swap.max"), 0)
    }

    fn change_memory_limit(&self, group: &Path, bytes: u64) -> Result<()> {
        host::set(group.join("memory.max"), bytes)
    }

    fn allow_swap(&self, group: &Path, is_allowed: bool) -> Result<()> {
        let limit = if is_allowed { files::number(&group.join("memory.max"))? } else { None };
        files::set(&group.join("memory.swap.max"), limit.unwrap_or(0))
    }

    fn reclaim(&self, group: &Path) -> bool {
        host::try_set(group.join("memory.reclaim"), RECLAIM_STEP).is_ok()
    }

    /// `memory.high` never kills.
    fn stall_at_memory_limit(&self, _group: &Path) -> Result<()> {
        Ok(())
    }

    fn is_stalled(&self, _group: &Path) -> Result<bool> {
        Ok(false)
    }

    fn unlisted_cache(&self, _group: &Path) -> Result<Option<u64>> {
        Ok(None)
    }

    fn memory_limit_hits(&self, group: &Path) -> u64 {
        host::field(&host::read(group.join("memory.events.local")).unwrap_or_default(), "oom ").unwrap_or(0)
    }

    fn hits_include_reclaim(&self) -> bool {
        false
    }

    fn throttled_group<'a>(&self, cgroups: &'a Cgroups) -> Option<&'a Path> {
        Some(cgroups.first()).filter(|group| group.join("io.max").exists())
    }

    fn start_counting_io(&self, _top: &Path, _device: &str) -> Result<()> {
        Ok(())
    }

    fn io_totals(&self, group: &Path, device: &str) -> Result<Option<IoAmounts>> {
        Ok(files::read(&group.join("io.stat"))?.map(|text| {
            let line = text.lines().find_map(|line| line.strip_prefix(device)?.strip_prefix(' '));
            let fields = line.unwrap_or_default().replace(' ', "\n");
            ["rbytes=", "wbytes=", "rios=", "wios="].map(|name| host::field(&fields, name).unwrap_or(0))
        }))
    }

    fn throttle_io(&self, group: &Path, device: &str, throttles: IoThrottles) -> Result<()> {
        let settings = THROTTLES.iter().zip(throttles).map(|(name, throttle)| match throttle {
            Some(throttle) => format!(" {name}={throttle}"),
            None => format!(" {name}=max"),
        });
        files::set(&group.join("io.max"), format_args!("{device}{}", settings.collect::<String>()))
    }
}

/// A group that was not given this controller does without.
fn enable_io(group: &Path) -> Result<()> {
    let enabled = host::try_set(group.join("cgroup.subtree_control"), "+io").unless(ErrorKind::NotFound);
    enabled.map(drop).step(format_args!("enable the io controller in {}", group.display()))
}

fn ensure_controllers(group: &Path) -> Result<()> {
    let available = host::read(group.join("cgroup.controllers"))?;
    let mut needed = DELEGATED.split(' ').map(|change| change.trim_start_matches('+'));
    match needed.find(|name| !available.split_whitespace().any(|offered| offered == *name)) {
        Some(name) => Err(other(format_args!("the cgroup {} lacks the {name} controller", group.display()))),
        None => Ok(()),
    }
}

/// systemd keeps a unit's group only while its main process lives, so that is one that never ends.
fn start_unit(unit: &str) -> Result<()> {
    let arguments = [
        &format!("--unit={unit}"),
        &format!("--slice={SLICE}"),
        "--description=Forkyard sandboxes",
        "--service-type=exec",
        "--property=Delegate=yes",
        "--property=TasksMax=infinity",
        "--property=OOMPolicy=continue",
        "--property=OOMScoreAdjust=-1000",
        // An agent, being a PID 1, would ignore SIGTERM and hold up the host's shutdown.
        "--property=KillSignal=SIGKILL",
        "--property=SuccessExitStatus=SIGKILL",
        "--collect",
        "--quiet",
        "sleep",
        "infinity",
    ];
    host::run("systemd-run", &arguments)
}

/// Lets our own group have limited children, provided that the server and the keeper are alone in it.
fn enable_controllers(own: &Path) -> Result<()> {
    let control = own.join("cgroup.subtree_control");
    let step = format_args!("enable controllers in {}", own.display());
    if host::try_set(&control, DELEGATED).unless(ErrorKind::ResourceBusy).step(step)?.is_some() {
        return Ok(());
    }
    let ours = [std::process::id(), std::os::unix::process::parent_id()].map(|pid| pid.to_string());
    let members = host::read(own.join("cgroup.procs"))?;
    if !members.lines().all(|member| ours.iter().any(|pid| pid == member)) {
        return Err(other(format_args!(
            "cannot {step}: other processes share it; without systemd, start Forkyard alone in a cgroup \
             that has the cpu, memory and pids controllers"
        )));
    }
    move_to_leaf(own, "server", members.lines())?;
    host::set(control, DELEGATED)
}

fn move_to_leaf<'a>(group: &Path, leaf: &str, mut members: impl Iterator<Item = &'a str>) -> Result<()> {
    let leaf = group.join(leaf);
    host::ensure_directory(&leaf, 0o755)?;
    members.try_for_each(|pid| host::set(leaf.join("cgroup.procs"), pid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_freezer_waits_for_kvm_only_before_the_kernels_fix() {
        let releases = ["6.8.0-45-generic", "6.12.1", "6.12.2", "6.12.48+deb13-amd64", "7.0.0"];
        assert_eq!(releases.map(|it| Unified.freezer_waits_for_kvm(it)), [true, true, false, false, false]);
        assert!(!super::super::Legacy.freezer_waits_for_kvm(releases[0]));
    }

    #[test]
    fn disks_are_read_and_throttled_in_this_versions_forms() {
        let stat =
            "7:10 rbytes=9 wbytes=9 rios=9 wios=9\n7:1 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=0 dios=0\n";
        let root = files::tree(&[("io.stat", stat), ("io.max", "")]);
        assert_eq!(Unified.io_totals(root.path(), "7:1").unwrap(), Some([1, 2, 3, 4]));
        assert_eq!(Unified.io_totals(root.path(), "7:2").unwrap(), Some([0; 4]));
        Unified.throttle_io(root.path(), "7:1", [None, Some(5), None, Some(6)]).unwrap();
        assert_eq!(host::read(root.path().join("io.max")).unwrap(), "7:1 rbps=max wbps=5 riops=max wiops=6");
    }
}

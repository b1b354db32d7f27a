//! Version 1: a hierarchy for each controller, or for a few, with our groups beneath our own in each.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use forkyard_linux::process::{self, Child, ForkOptions};
use forkyard_protocol::Slot;
use forkyard_protocol::agent::CgroupLayout;

use super::backend::{CgroupBackend, ControlFiles, IoAmounts, IoThrottles};
use super::{CONTROLLERS, Cgroups, Controller, Hierarchy, files};
use crate::error::{ErrorContext, Result, Unless, other};
use crate::host;

const FILES: ControlFiles = ControlFiles {
    threads: "tasks",
    freeze: ("freezer.state", ["FROZEN", "THAWED"]),
    frozen: ("freezer.state", "FROZEN"),
    cpu_times: "cpuacct.stat",
    cpu_throttled: ("throttled_time", 1_000_000),
    memory_usage: "memory.usage_in_bytes",
    memory_peak: "memory.max_usage_in_bytes",
    memory_events: "memory.oom_control",
    memory_limits: &["memory.limit_in_bytes"],
    inactive_cache: "total_inactive_file ",
    reclaimable: &["total_active_file ", "total_inactive_file "],
};
const THROTTLES: [&str; 4] = ["read_bps", "write_bps", "read_iops", "write_iops"];

pub struct Legacy;

impl CgroupBackend for Legacy {
    fn description(&self) -> &'static str {
        "version 1, with the memory, pids, cpu, cpuacct and freezer controllers"
    }

    fn files(&self) -> &'static ControlFiles {
        &FILES
    }

    fn locate(&self, name: &str, membership: &str) -> Result<(Vec<Hierarchy>, Option<String>)> {
        Ok((locate(name, membership, &host::read("/proc/self/mountinfo")?)?, None))
    }

    fn extend(&self, cgroups: &mut Cgroups) -> Result<bool> {
        if cgroups.group(Controller::BlockIo).is_some() {
            return Ok(false);
        }
        let (membership, mounts) = (host::read("/proc/self/cgroup")?, host::read("/proc/self/mountinfo")?);
        let name = cgroups.name();
        Ok(add(&mut cgroups.hierarchies, Controller::BlockIo, &name, &membership, &mounts).is_some())
    }

    fn prepare(&self, cgroups: &Cgroups) -> Result<()> {
        cgroups.paths().try_for_each(|path| host::ensure_directory(path, 0o755))
    }

    fn needs_agent_group(&self) -> bool {
        false
    }

    fn enable_children(&self, _slot: &Path) -> Result<()> {
        Ok(())
    }

    fn delegate(&self, _slot: &Path, _work: &Path, _max_leaves: u64, _guest_root: u32) -> Result<()> {
        Ok(())
    }

    fn limits_leaves(&self) -> bool {
        false
    }

    fn layout(&self, hierarchies: u8) -> Result<CgroupLayout> {
        Ok(CgroupLayout::Legacy { hierarchies })
    }

    /// The child's only thread moves itself.
    fn fork(
        &self,
        slot: Slot,
        groups: &[PathBuf],
        options: ForkOptions<'_>,
        body: Box<dyn FnOnce(Result<()>) + '_>,
    ) -> Result<Child> {
        let enter = || groups.iter().try_for_each(|group| host::set(group.join("tasks"), 0));
        process::fork(options, || body(enter())).step(format_args!("fork into slot {slot}"))
    }

    fn freezer_waits_for_kvm(&self, _release: &str) -> bool {
        false
    }

    fn limit_cpu(&self, group: &Path, microseconds: u64) -> Result<()> {
        // A quota above an ancestor's is refused, and that one is then the stricter limit anyway.
        let set = host::try_set(group.join("cpu.cfs_quota_us"), microseconds);
        set.unless(ErrorKind::InvalidInput).map(drop).step("set the CPU quota")
    }

    fn cpu_ms(&self, group: &Path) -> Result<u64> {
        Ok(host::read_number(group.join("cpuacct.usage"))? / 1_000_000)
    }

    fn limit_memory(&self, group: &Path, bytes: u64) -> Result<()> {
        // A new group inherits this from the one that holds all slots, at whose limit nothing is killed.
        host::set(group.join("memory.oom_control"), 0)?;
        host::set(group.join("memory.limit_in_bytes"), bytes)?;
        files::limit_swap(&group.join("memory.memsw.limit_in_bytes"), bytes)
    }

    /// The limit that includes swap can never be the lower one.
    fn change_memory_limit(&self, group: &Path, bytes: u64) -> Result<()> {
        let memory = group.join("memory.limit_in_bytes");
        let with_swap = || files::limit_swap(&group.join("memory.memsw.limit_in_bytes"), bytes);
        if bytes > host::read_number(&memory)? {
            with_swap()?;
        }
        super::retry_while_busy(|| host::try_set(&memory, bytes)).step("change the memory limit")?;
        with_swap()
    }

    /// The limit is on memory and swap together, so a group may always trade one for the other.
    fn allow_swap(&self, _group: &Path, _is_allowed: bool) -> Result<()> {
        Ok(())
    }

    fn reclaim(&self, group: &Path) -> bool {
        let _ = host::try_set(group.join("memory.force_empty"), 0);
        false
    }

    fn stall_at_memory_limit(&self, group: &Path) -> Result<()> {
        host::set(group.join("memory.oom_control"), 1)
    }

    fn is_stalled(&self, group: &Path) -> Result<bool> {
        let control = files::read(&group.join("memory.oom_control"))?.unwrap_or_default();
        Ok(host::field(&control, "under_oom ") == Some(1))
    }

    /// Nothing says how much of the kernel's memory is cached names and inodes. Most of it is.
    fn unlisted_cache(&self, group: &Path) -> Result<Option<u64>> {
        files::number(&group.join("memory.kmem.usage_in_bytes"))
    }

    fn memory_limit_hits(&self, group: &Path) -> u64 {
        let count = |file| host::read_number(group.join(file)).unwrap_or(0);
        count("memory.failcnt") + count("memory.memsw.failcnt")
    }

    fn hits_include_reclaim(&self) -> bool {
        true
    }

    fn throttled_group<'a>(&self, cgroups: &'a Cgroups) -> Option<&'a Path> {
        cgroups
            .group(Controller::BlockIo)
            .filter(|group| group.join("blkio.throttle.read_bps_device").exists())
    }

    /// Nothing is counted on a device until some group has been given a throttle there, even an empty one.
    fn start_counting_io(&self, top: &Path, device: &str) -> Result<()> {
        self.throttle_io(top, device, IoThrottles::default())
    }

    fn io_totals(&self, group: &Path, device: &str) -> Result<Option<IoAmounts>> {
        let read = |name| files::read(&group.join(name));
        let both = read("blkio.throttle.io_service_bytes")?.zip(read("blkio.throttle.io_serviced")?);
        Ok(both.map(|(bytes, requests)| {
            [(&bytes, "Read"), (&bytes, "Write"), (&requests, "Read"), (&requests, "Write")]
                .map(|(text, kind)| host::field(text, &format!("{device} {kind} ")).unwrap_or(0))
        }))
    }

    fn throttle_io(&self, group: &Path, device: &str, throttles: IoThrottles) -> Result<()> {
        THROTTLES.iter().zip(throttles).try_for_each(|(name, throttle)| {
            let file = group.join(format!("blkio.throttle.{name}_device"));
            files::set(&file, format_args!("{device} {}", throttle.unwrap_or(0)))
        })
    }
}

/// Places a group called `name` beneath our own, given `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn locate(name: &str, membership: &str, mounts: &str) -> Result<Vec<Hierarchy>> {
    let mut hierarchies: Vec<Hierarchy> = Vec::new();
    for controller in CONTROLLERS {
        let missing = || other(format_args!("the {} cgroup controller is not mounted", option(controller)));
        add(&mut hierarchies, controller, name, membership, mounts).ok_or_else(missing)?;
    }
    add(&mut hierarchies, Controller::BlockIo, name, membership, mounts);
    Ok(hierarchies)
}

/// Gives nothing if the controller is not mounted.
fn add(
    hierarchies: &mut Vec<Hierarchy>,
    controller: Controller,
    name: &str,
    membership: &str,
    mounts: &str,
) -> Option<()> {
    let path = own_group(option(controller), membership, mounts)?.join(name);
    match hierarchies.iter_mut().find(|hierarchy| hierarchy.path == path) {
        Some(shared) => shared.controllers.push(controller),
        None => hierarchies.push(Hierarchy { path, controllers: vec![controller] }),
    }
    Some(())
}

fn option(controller: Controller) -> &'static str {
    match controller {
        Controller::Memory => "memory",
        Controller::Pids => "pids",
        Controller::Cpu => "cpu",
        Controller::CpuAccounting => "cpuacct",
        Controller::Freezer => "freezer",
        Controller::BlockIo => "blkio",
    }
}

fn own_group(controller: &str, membership: &str, mounts: &str) -> Option<PathBuf> {
    let lists_it = |list: &str| list.split(',').any(|item| item == controller);
    let group = membership.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        lists_it(controllers).then_some(Path::new(group))
    })?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - cgroup ")?;
        let mut fields = mount.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        // In a container, only a part of the hierarchy is mounted.
        let beneath = group.strip_prefix(root).ok()?;
        lists_it(filesystem.rsplit(' ').next()?).then(|| Path::new(mount_point).join(beneath))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBERSHIP: &str =
        "5:cpuset:/\n4:freezer:/\n3:cpu,cpuacct:/a:b\n2:pids:/box\n1:memory:/box/in\n0::/\n";
    const MOUNTS: &str = "\
        30 20 0:30 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
        31 20 0:31 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
        32 20 0:32 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
        33 20 0:33 /box /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids\n\
        34 20 0:34 / /sys/fs/cgroup/freezer rw - cgroup cgroup rw,freezer\n";

    #[test]
    fn groups_go_beneath_our_own_once_for_each_hierarchy() {
        let hierarchies = locate("new", MEMBERSHIP, MOUNTS).unwrap();
        let paths: Vec<_> = hierarchies.iter().map(|hierarchy| hierarchy.path.to_str().unwrap()).collect();
        let expected = ["memory/in/new", "pids/new", "cpu,cpuacct/a:b/new", "freezer/new"];
        assert_eq!(paths, expected.map(|path| format!("/sys/fs/cgroup/{path}")));
        assert_eq!(hierarchies[2].controllers, [Controller::Cpu, Controller::CpuAccounting]);
    }

    #[test]
    fn a_missing_controller_is_named() {
        let error = locate("new", MEMBERSHIP, &MOUNTS.replace("rw,pids", "rw,blkio")).unwrap_err();
        assert_eq!(error.message, "the pids cgroup controller is not mounted");
    }
}

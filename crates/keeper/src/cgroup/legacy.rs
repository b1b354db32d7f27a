//! Finding our own group in each version 1 hierarchy.

use std::path::{Path, PathBuf};

use super::{CONTROLLERS, Controller, Hierarchy};
use crate::error::{Result, other};

/// Places a group called `name` beneath our own, given `/proc/self/cgroup` and `/proc/self/mountinfo`.
pub(super) fn locate(name: &str, membership: &str, mounts: &str) -> Result<Vec<Hierarchy>> {
    let mut hierarchies: Vec<Hierarchy> = Vec::new();
    for controller in CONTROLLERS {
        let missing = || other(format_args!("the {} cgroup controller is not mounted", option(controller)));
        add(&mut hierarchies, controller, name, membership, mounts).ok_or_else(missing)?;
    }
    add(&mut hierarchies, Controller::BlockIo, name, membership, mounts);
    Ok(hierarchies)
}

/// Gives nothing if the controller is not mounted.
pub(super) fn add(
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

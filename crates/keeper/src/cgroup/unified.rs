//! Getting a version 2 group that is ours to manage and that outlasts the server.
//!
//! A group that hands controllers to its children may hold no process itself, so whoever is in it
//! moves to a leaf first.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::{CONTROLLERS, Cgroups, Hierarchy, MOUNT_POINT, Version};
use crate::error::{Result, Step, Unless, other};
use crate::host;

/// What a group's children may limit.
pub(super) const DELEGATED: &str = "+cpu +memory +pids";
const SLICE: &str = "system.slice";

pub(super) fn locate(name: &str, membership: &str) -> Result<Cgroups> {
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
    let hierarchies = vec![Hierarchy { path, controllers: CONTROLLERS.to_vec() }];
    Ok(Cgroups { version: Version::Unified, hierarchies, unit })
}

pub(super) fn prepare(group: &Path, unit: Option<&str>) -> Result<()> {
    match (unit, group.parent()) {
        (Some(unit), _) => {
            if !group.exists() {
                start_unit(unit)?;
            }
            move_to_leaf(group, "holder", host::read(group.join("cgroup.procs"))?.lines())?;
        }
        (None, Some(own)) if !group.exists() => {
            open_up(own)?;
            enable_io(own)?;
            fs::create_dir(group).step(format_args!("make the cgroup {}", group.display()))?;
        }
        (None, _) => {}
    }
    host::set(group.join("cgroup.subtree_control"), DELEGATED)?;
    enable_io(group)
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
fn open_up(own: &Path) -> Result<()> {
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

//! A server's cgroups, on version 1 or 2.
//!
//! ```text
//! forkyard-BLOCK-RANDOM/
//!     SLOT/         the limits plus the agent's allowance; usage is read here
//!         agent/    PID 1, which so survives whatever the commands use up
//!         work/     the limits; the agent makes a leaf in it for each command
//! ```

mod freezer;
mod gauges;
mod legacy;
mod limits;
mod members;
mod slot;
mod unified;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use forkyard_protocol::Slot;
use serde::{Deserialize, Serialize};

pub use self::slot::{Place, SlotGroup};
use crate::error::{Result, Step, Unless};
use crate::{host, wait};

const MOUNT_POINT: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    Legacy,
    Unified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Controller {
    Memory,
    Pids,
    Cpu,
    CpuAccounting,
    Freezer,
}

/// Memory comes first, as the agent expects.
const CONTROLLERS: [Controller; 5] =
    [Controller::Memory, Controller::Pids, Controller::Cpu, Controller::CpuAccounting, Controller::Freezer];

/// The server's group in one hierarchy.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Hierarchy {
    path: PathBuf,
    controllers: Vec<Controller>,
}

impl Hierarchy {
    /// Whether slots have `agent` and `work` here. A hierarchy that sets no limit needs neither.
    fn is_divided(&self) -> bool {
        let limits = [Controller::Memory, Controller::Pids, Controller::Cpu];
        self.controllers.iter().any(|controller| limits.contains(controller))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cgroups {
    pub version: Version,
    /// Never empty. A slot is taken while it has a group in the first.
    hierarchies: Vec<Hierarchy>,
    /// The systemd unit that owns the group, if one does.
    unit: Option<String>,
}

impl Cgroups {
    /// Works out where groups called `name` belong on this host, and makes nothing.
    pub fn locate(name: &str) -> Result<Self> {
        let mount = rustix::fs::statfs(MOUNT_POINT).step(format_args!("examine {MOUNT_POINT}"))?;
        let membership = host::read("/proc/self/cgroup")?;
        if mount.f_type == libc::CGROUP2_SUPER_MAGIC {
            return unified::locate(name, &membership);
        }
        let hierarchies = legacy::locate(name, &membership, &host::read("/proc/self/mountinfo")?)?;
        Ok(Self { version: Version::Legacy, hierarchies, unit: None })
    }

    /// Makes whatever is missing of the server's groups.
    pub fn prepare(&self) -> Result<()> {
        match self.version {
            Version::Legacy => self.paths().try_for_each(|path| host::ensure_directory(path, 0o755)),
            Version::Unified => unified::prepare(self.first(), self.unit.as_deref()),
        }
    }

    /// Removes the server's groups, in which no sandbox may be running.
    pub fn remove(&self) -> Result<()> {
        match &self.unit {
            // It is ordered to stop after the server's own unit, which may be waiting for this very call.
            Some(unit) if self.exist() => {
                host::run("systemctl", &["stop", "--job-mode=ignore-dependencies", unit])
            }
            _ => self.paths().try_for_each(remove_tree),
        }
    }

    /// It has a random part, chosen when the groups were first made.
    pub fn name(&self) -> String {
        self.first().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn exist(&self) -> bool {
        self.first().exists()
    }

    pub fn slot(&self, slot: Slot) -> SlotGroup<'_> {
        SlotGroup { cgroups: self, slot }
    }

    /// The slots that are taken, in order.
    pub fn slots(&self) -> Result<Vec<Slot>> {
        let names = host::names(self.first()).unless(ErrorKind::NotFound).step("list the slots")?;
        let slot = |name: String| Slot::try_from(name.parse::<u16>().ok()?).ok();
        let mut slots: Vec<_> = names.into_iter().flatten().filter_map(slot).collect();
        slots.sort_unstable();
        Ok(slots)
    }

    pub fn have_sandboxes(&self) -> Result<bool> {
        for slot in self.slots()? {
            if !self.slot(slot).processes()?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn first(&self) -> &Path {
        &self.hierarchies[0].path
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.path.as_path())
    }
}

/// Visits a group and all beneath it, deepest first. Those that vanish meanwhile are passed over.
fn walk(group: &Path, visit: &mut impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(group).unless(ErrorKind::NotFound)?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            walk(&entry.path(), visit)?;
        }
    }
    visit(group).unless(ErrorKind::NotFound).map(drop)
}

fn remove_tree(group: &Path) -> Result<()> {
    let mut remove = |group: &Path| retry_while_busy(|| fs::remove_dir(group));
    walk(group, &mut remove).step(format_args!("remove the cgroup {}", group.display()))
}

/// A process still counts as being in its group for a moment after it has exited.
fn retry_while_busy(change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    wait::until(wait::PATIENCE, || Ok(change().unless(ErrorKind::ResourceBusy)?.is_some()))
}

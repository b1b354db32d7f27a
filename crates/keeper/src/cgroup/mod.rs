//! A server's cgroups, on version 1 or 2.
//!
//! ```text
//! forkyard-BLOCK-RANDOM/    limits that leave the host a reserve
//!     SLOT/         the limits plus the agent's allowance; usage is read here
//!         agent/    PID 1, which so survives whatever the commands use up. On version 1 it is in SLOT itself
//!         work/     the limits; the agent makes a leaf in it for each command
//! ```
//!
//! Each version is one implementation of [`CgroupBackend`], and only [`CgroupVersion::backend`] tells them apart.

mod backend;
pub mod files;
mod freezer;
mod gauges;
mod legacy;
mod limits;
mod members;
mod memory;
mod slot;
mod unified;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use forkyard_protocol::Slot;
use forkyard_protocol::agent::CgroupLayout;
use serde::{Deserialize, Serialize};

pub use self::backend::{CgroupBackend, IoAmounts, IoThrottles};
pub use self::freezer::kvm_hinders_freezing;
use self::legacy::Legacy;
pub use self::limits::{AGENT_PROCESSES, MAX_PROCESSES};
pub use self::slot::{SPARE_LEAVES, SlotGroup, SlotPlace, WORK};
pub use self::unified::Unified;
use crate::error::{ErrorContext, Result, Unless, other};
use crate::{host, wait};

const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// Leaves room for the names of a child and its files, within the longest path that the kernel takes.
const LONG_PATH_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum CgroupVersion {
    Legacy,
    Unified,
}

impl CgroupVersion {
    fn backend(self) -> &'static dyn CgroupBackend {
        match self {
            Self::Legacy => &Legacy,
            Self::Unified => &Unified,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Controller {
    Memory,
    Pids,
    Cpu,
    CpuAccounting,
    Freezer,
    /// Optional, and listed only on version 1.
    BlockIo,
}

/// Memory comes first, as the agent expects.
const CONTROLLERS: [Controller; 5] =
    [Controller::Memory, Controller::Pids, Controller::Cpu, Controller::CpuAccounting, Controller::Freezer];

/// The server's group in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hierarchy {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroups {
    version: CgroupVersion,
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
        let version = if mount.f_type == libc::CGROUP2_SUPER_MAGIC {
            CgroupVersion::Unified
        } else {
            CgroupVersion::Legacy
        };
        let (hierarchies, unit) = version.backend().locate(name, &membership)?;
        Ok(Self { version, hierarchies, unit })
    }

    pub fn backend(&self) -> &'static dyn CgroupBackend {
        self.version.backend()
    }

    /// Adds the optional hierarchy if the host has it and these groups do not. Says whether it did.
    pub fn extend(&mut self) -> Result<bool> {
        self.backend().extend(self)
    }

    /// Makes whatever is missing of the server's groups.
    pub fn prepare(&self) -> Result<()> {
        self.backend().prepare(self)
    }

    /// What agents are told of their [`work` directories](SlotGroup::work_directories). It may hold a new secret.
    pub fn layout(&self) -> Result<CgroupLayout> {
        let divided = self.hierarchies.iter().filter(|hierarchy| hierarchy.is_divided()).count();
        self.backend().layout(u8::try_from(divided).unwrap_or(u8::MAX))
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
        Ok(self.inodes()?.into_keys().collect())
    }

    /// The slots that are taken, each with [its group's number](SlotGroup::inode).
    pub fn inodes(&self) -> Result<BTreeMap<Slot, u64>> {
        let step = "list the slots";
        let mut slots = BTreeMap::new();
        for entry in fs::read_dir(self.first()).unless(ErrorKind::NotFound).step(step)?.into_iter().flatten()
        {
            let entry = entry.step(step)?;
            let number = entry.file_name().to_str().and_then(|name| name.parse::<u16>().ok());
            slots.extend(
                number.and_then(|number| Slot::try_from(number).ok()).map(|slot| (slot, entry.ino())),
            );
        }
        Ok(slots)
    }

    /// The group that holds all slots, in the hierarchy of a controller that every host has.
    pub fn require(&self, controller: Controller) -> Result<&Path> {
        let missing = || other(format_args!("no cgroup hierarchy has the {controller:?} controller"));
        self.group(controller).ok_or_else(missing)
    }

    pub fn have_sandboxes(&self) -> Result<bool> {
        for slot in self.slots()? {
            if !self.slot(slot).processes()?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn group(&self, controller: Controller) -> Option<&Path> {
        let found = self.hierarchies.iter().find(|hierarchy| hierarchy.controllers.contains(&controller));
        found.map(|hierarchy| hierarchy.path.as_path())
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
    // On version 1 a broken agent can nest groups deeper than a path can name.
    let is_long = group.as_os_str().len() > LONG_PATH_BYTES;
    let anchor = is_long.then(|| File::open(group)).transpose().unless(ErrorKind::NotFound)?.flatten();
    let short = anchor.as_ref().map(|anchor| PathBuf::from(format!("/proc/self/fd/{}", anchor.as_raw_fd())));
    let directory = short.as_deref().unwrap_or(group);
    // A group has dozens of files, and its count of links tells without listing them that it has no child.
    let is_leaf = fs::metadata(directory).is_ok_and(|group| group.nlink() == 2);
    let entries =
        (!is_leaf).then(|| fs::read_dir(directory)).transpose().unless(ErrorKind::NotFound)?.flatten();
    let mut children = Vec::new();
    for entry in entries.into_iter().flatten() {
        let entry = entry?;
        children.extend(entry.file_type()?.is_dir().then(|| entry.path()));
    }
    for child in children {
        walk(&child, visit)?;
    }
    visit(group).unless(ErrorKind::NotFound).map(drop)
}

fn remove_tree(group: &Path) -> Result<()> {
    let mut remove = |group: &Path| retry_while_busy(|| fs::remove_dir(group));
    walk(group, &mut remove).step(format_args!("remove the cgroup {}", group.display()))
}

/// A process still counts as being in its group for a moment after it has exited.
fn retry_while_busy(change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    wait::until(wait::TIMEOUT, || Ok(change().unless(ErrorKind::ResourceBusy)?.is_some()))
}

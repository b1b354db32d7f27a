//! Gives each process that the agent starts a cgroup of its own, beneath the sandbox's limits.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use forkyard_linux::spawn::{self, Cgroup};
use forkyard_protocol::agent::{CgroupLayout, LISTENER_DESCRIPTOR};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// The name of a cgroup, the same in every hierarchy.
pub struct Leaf(String);

pub struct Leaves {
    layout: CgroupLayout,
    are_reusable: bool,
    /// The limited group in each hierarchy, if the kernel has any. The first has the memory controller.
    parents: Vec<OwnedFd>,
    created: Cell<u64>,
    /// Empty and with nothing counted against it. Making one takes as long as a fork, and the kernel keeps
    /// one that was removed for as long as it is charged for a cached file.
    next: Cell<Option<Leaf>>,
    /// Those of processes that have just ended with no kill. Looking into them can wait until their end is told.
    ended: RefCell<Vec<Leaf>>,
    /// Leaves whose first process has ended, though its descendants may live on.
    retired: RefCell<Vec<Leaf>>,
}

impl Leaves {
    pub fn inherit(layout: CgroupLayout, are_reusable: bool) -> io::Result<Self> {
        let count = match layout {
            CgroupLayout::Legacy { hierarchies: 0 } => return Err(io::Error::other("no cgroup was given")),
            CgroupLayout::Legacy { hierarchies } => hierarchies.into(),
            CgroupLayout::Unified { .. } => 1,
            CgroupLayout::Absent => 0,
        };
        let parents = (1..=count).map(|index| spawn::inherit(LISTENER_DESCRIPTOR + index));
        let parents = parents.collect::<io::Result<_>>()?;
        Ok(Self {
            layout,
            are_reusable,
            parents,
            created: Cell::new(0),
            next: Cell::new(None),
            ended: RefCell::default(),
            retired: RefCell::default(),
        })
    }

    pub fn exist(&self) -> bool {
        !self.parents.is_empty()
    }

    /// Makes the first leaf now. If that fails, [`Self::create`] tries again and says why.
    pub fn make_ahead(&self) {
        if self.are_reusable {
            self.next.set(self.take().ok());
        }
    }

    /// Has `start` put a process in an empty leaf. After a failure no leaf is left.
    pub fn create<T>(&self, start: impl Fn(Cgroup<'_>) -> io::Result<T>) -> io::Result<(Leaf, T)> {
        let leaf = self.take()?;
        match self.populate(&leaf, start) {
            Ok(started) => Ok((leaf, started)),
            Err(error) => {
                self.remove(&leaf);
                Err(error)
            }
        }
    }

    fn take(&self) -> io::Result<Leaf> {
        self.sort_ended();
        if let Some(leaf) = self.next.take() {
            return Ok(leaf);
        }
        let leaf = Leaf(format!("command-{}", self.created.replace(self.created.get() + 1)));
        let made = self
            .parents
            .iter()
            .try_for_each(|parent| rustix::fs::mkdirat(parent, &leaf.0, Mode::from(0o755)));
        if made.is_err() {
            self.remove(&leaf);
        }
        Ok(made.map(|()| leaf)?)
    }

    fn populate<T>(&self, leaf: &Leaf, start: impl Fn(Cgroup<'_>) -> io::Result<T>) -> io::Result<T> {
        match self.layout {
            CgroupLayout::Legacy { .. } | CgroupLayout::Absent => {
                let tasks = self.parents.iter().map(|parent| open(parent, leaf, "tasks", OFlags::WRONLY));
                start(Cgroup::Tasks(&tasks.collect::<io::Result<Vec<_>>>()?))
            }
            CgroupLayout::Unified { clone_pass } => {
                let directory = open(&self.parents[0], leaf, ".", OFlags::DIRECTORY)?;
                match start(Cgroup::Directory { directory: directory.as_fd(), pass: clone_pass }) {
                    // A group at its process limit refuses a birth but accepts a move, as on version 1. So
                    // files can still be read and a `pkill` started, out of the agent's own allowance.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        start(Cgroup::Tasks(&[open(&self.parents[0], leaf, "cgroup.procs", OFlags::WRONLY)?]))
                    }
                    started => started,
                }
            }
        }
    }

    /// How many of a leaf's processes the kernel has killed for want of memory, as far as can be read.
    pub fn memory_kills(&self, leaf: &Leaf) -> u32 {
        let name = match self.layout {
            CgroupLayout::Legacy { .. } => "memory.oom_control",
            CgroupLayout::Unified { .. } => "memory.events",
            CgroupLayout::Absent => return 0,
        };
        read_count(&self.parents[0], leaf, name, "oom_kill ").unwrap_or(0)
    }

    /// How many forks the process limit has refused. Version 1 counts them in the leaf that forked, as
    /// version 2 did before Linux 6.11. Since then it counts them in the limited group, for all leaves.
    pub fn refused_forks(&self, leaf: Option<&Leaf>) -> u32 {
        let limited = Leaf(".".to_owned());
        let count = |parent, group| read_count(parent, group, "pids.events", "max ");
        let shared = match self.layout {
            CgroupLayout::Legacy { .. } | CgroupLayout::Absent => None,
            CgroupLayout::Unified { .. } => count(&self.parents[0], &limited),
        };
        let own = leaf.and_then(|leaf| self.parents.iter().find_map(|parent| count(parent, leaf)));
        shared.max(own).unwrap_or(0)
    }

    pub fn retire(&self, leaf: Leaf, memory_kills: u32) {
        if self.are_reusable && memory_kills == 0 { &self.ended } else { &self.retired }
            .borrow_mut()
            .push(leaf);
    }

    /// Keeps a leaf for the next process if it is as good as new, and the others for a sweep.
    fn sort_ended(&self) {
        for leaf in self.ended.take() {
            let is_zero = |file, label| {
                self.parents.iter().find_map(|parent| read_count(parent, &leaf, file, label)) == Some(0)
            };
            // A descendant may have been killed since.
            let as_new = is_zero("pids.current", "")
                && is_zero("pids.events", "max ")
                && self.memory_kills(&leaf) == 0;
            let unwanted = if as_new { self.next.replace(Some(leaf)) } else { Some(leaf) };
            self.retired.borrow_mut().extend(unwanted);
        }
    }

    /// Removes the retired leaves that are empty.
    pub fn sweep(&self) {
        self.sort_ended();
        self.retired.borrow_mut().retain(|leaf| !self.remove(leaf));
    }

    /// Says whether the leaf is gone from every hierarchy.
    fn remove(&self, leaf: &Leaf) -> bool {
        let remove = |parent| rustix::fs::unlinkat(parent, &leaf.0, AtFlags::REMOVEDIR);
        self.parents.iter().all(|parent| matches!(remove(parent), Ok(()) | Err(Errno::NOENT)))
    }
}

fn open(parent: &OwnedFd, leaf: &Leaf, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(parent, format!("{}/{name}", leaf.0), flags | OFlags::CLOEXEC, Mode::empty())?)
}

/// The number after `label` in one of a leaf's files.
fn read_count(parent: &OwnedFd, leaf: &Leaf, name: &str, label: &str) -> Option<u32> {
    let text = open(parent, leaf, name, OFlags::RDONLY).map(File::from).and_then(io::read_to_string).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
}

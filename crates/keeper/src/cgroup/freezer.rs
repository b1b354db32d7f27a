//! Holding a slot's processes still, so that a snapshot of its disk shows one instant.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use super::{Controller, SlotGroup, Version};
use crate::error::{Result, Step, Unless, after_undoing};
use crate::{host, wait};

/// A process freezes only once its system call has returned, and a write can take this long.
const PATIENCE: Duration = Duration::from_secs(30);

impl SlotGroup<'_> {
    /// The caller holds the slot's lock, so that nobody else thaws it meanwhile.
    pub fn while_frozen<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let frozen = self.set_frozen(true).and_then(|()| wait::until(PATIENCE, || self.is_frozen()));
        // A slot that is not taken has nothing to hold still.
        let frozen = frozen.unless(ErrorKind::NotFound).step(format_args!("freeze slot {}", self.slot));
        match frozen.and_then(|_| work()) {
            Ok(outcome) => self.thaw().map(|()| outcome),
            Err(error) => Err(after_undoing(error, self.thaw())),
        }
    }

    pub fn thaw(self) -> Result<()> {
        let thawed = self.set_frozen(false).unless(ErrorKind::NotFound);
        thawed.map(drop).step(format_args!("thaw slot {}", self.slot))
    }

    fn set_frozen(self, frozen: bool) -> io::Result<()> {
        let (file, value) = match self.cgroups.version {
            Version::Legacy => ("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
            Version::Unified => ("cgroup.freeze", if frozen { "1" } else { "0" }),
        };
        host::try_set(self.freezer()?.join(file), value)
    }

    fn is_frozen(self) -> io::Result<bool> {
        let (file, line) = match self.cgroups.version {
            Version::Legacy => ("freezer.state", "FROZEN"),
            Version::Unified => ("cgroup.events", "frozen 1"),
        };
        Ok(fs::read_to_string(self.freezer()?.join(file))?.lines().any(|found| found == line))
    }

    fn freezer(self) -> io::Result<PathBuf> {
        self.with_controller(Controller::Freezer).ok_or_else(|| io::Error::other("there is no freezer"))
    }
}

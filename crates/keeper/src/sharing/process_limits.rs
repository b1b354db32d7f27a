//! One slot's limits on processes, which can be lowered for a time.

use std::path::Path;

use rustix::fs::XattrFlags;
use rustix::io::Errno;

use crate::cgroup::{AGENT_PROCESSES, MAX_PROCESSES, WORK, files};
use crate::error::{ErrorContext, Result};

/// On a `work` group whose limit has been lowered: the one that it was launched with, for the next keeper.
const NOMINAL_ATTRIBUTE: &str = "trusted.forkyard.processes";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcessLimits {
    /// What its commands were promised.
    pub nominal: u64,
    work: u64,
    pub slot: u64,
}

impl ProcessLimits {
    /// Gives nothing for a slot that is half made, or gone.
    pub fn read(group: &Path) -> Result<Option<Self>> {
        let limit = |group: &Path| files::number(&group.join("pids.max"));
        let (Some(work), Some(slot)) = (limit(&group.join(WORK))?, limit(group)?) else { return Ok(None) };
        let mut saved = [0; 8];
        let nominal = match rustix::fs::getxattr(group.join(WORK), NOMINAL_ATTRIBUTE, &mut saved) {
            Err(Errno::NODATA) => Some(work),
            found => files::unless_gone(found)
                .step("read a slot's process limit")?
                .map(|_| u64::from_le_bytes(saved)),
        };
        Ok(nominal.map(|nominal| Self { nominal, work, slot }))
    }

    pub fn with_room(self, work: u64, slot: u64) -> Self {
        let most = (self.nominal + AGENT_PROCESSES).min(MAX_PROCESSES);
        Self { work: work.min(self.nominal), slot: slot.min(most), ..self }
    }

    pub fn is_nominal(self) -> bool {
        self == self.with_room(u64::MAX, u64::MAX)
    }

    pub fn change(&mut self, group: &Path, wanted: Self) -> Result<()> {
        if wanted.work != self.work {
            if self.work == self.nominal {
                let nominal = self.nominal.to_le_bytes();
                let saved =
                    rustix::fs::setxattr(group.join(WORK), NOMINAL_ATTRIBUTE, &nominal, XattrFlags::empty());
                files::unless_gone(saved).step("save a slot's process limit")?;
            }
            files::set(&group.join(WORK).join("pids.max"), wanted.work)?;
        }
        if wanted.slot != self.slot {
            files::set(&group.join("pids.max"), wanted.slot)?;
        }
        *self = wanted;
        Ok(())
    }
}

//! Holding an agent to one level of leaves, and to their number, on cgroup version 1.
//!
//! Version 2 has settings for both. Version 1 has none, so when the host's count of groups has grown, a
//! sandbox whose agent has broken either is ended.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::members::SlotShares;
use super::process_limits::ProcessLimits;
use crate::cgroup::{Controller, SPARE_LEAVES};
use crate::error::Result;
use crate::host;

/// The host may gain this many groups before the slots are looked at.
const UNAUDITED_GROUPS: u64 = 256;

#[derive(Default)]
pub struct LeafAudit {
    /// The fewest groups that the host has had since the last audit.
    fewest: u64,
}

impl LeafAudit {
    pub fn audit(&mut self, members: &mut SlotShares) -> Result<()> {
        if members.cgroups.backend().limits_leaves() {
            return Ok(());
        }
        let count = |line: &str| line.split_whitespace().nth(2)?.parse::<u64>().ok();
        let groups = host::read("/proc/cgroups")?.lines().filter_map(count).sum();
        self.fewest = self.fewest.min(groups);
        if groups - self.fewest <= UNAUDITED_GROUPS {
            return Ok(());
        }
        self.fewest = groups;
        members.refresh()?;
        let pids = members.cgroups.require(Controller::Pids)?;
        for (slot, member) in &members.slots {
            let limits = member
                .processes
                .map_or_else(|| ProcessLimits::read(&pids.join(slot.to_string())), |known| Ok(Some(known)))?;
            let Some(limits) = limits else { continue };
            let directories = members.cgroups.slot(*slot).work_directories();
            if directories.iter().any(|work| is_overgrown(work, limits.nominal + SPARE_LEAVES)) {
                members.end(*slot, format_args!("its agent has made too many cgroups, or nested them"))?;
            }
        }
        Ok(())
    }
}

fn is_overgrown(work: &Path, most: u64) -> bool {
    // A directory has a link from its parent, one from itself, and one from each child.
    let children = |group: &Path| fs::metadata(group).map_or(0, |group| group.nlink().saturating_sub(2));
    let has_nested = || {
        let mut entries = fs::read_dir(work).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && children(&entry.path()) > 0)
    };
    let leaves = children(work);
    leaves > most || (leaves > 0 && has_nested())
}

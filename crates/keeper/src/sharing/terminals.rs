//! Pseudo-terminals. No cgroup counts them, but each sandbox's `devpts` has a limit that a remount changes.
//!
//! The kernel itself keeps `kernel.pty.reserve` of them for the host. Engines with a kernel of their own use none.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use forkyard_protocol::sharing::Resource;
use forkyard_share::room;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::mount::FsPickFlags;

use super::budget::{Exhaustion, HostBudget};
use super::members::{SlotShares, TerminalTable};
use crate::cgroup::{SlotGroup, files};
use crate::error::{ErrorContext, Result};
use crate::host;
use crate::ids::Block;

/// For one sandbox. The host has 3,072 for all, unless it was told otherwise.
pub const MAX_TERMINALS: u32 = 256;
/// The `tty` group of every common distribution.
const TERMINAL_GROUP: u32 = 5;

const MAX_PARTS: u64 = 256;
/// Terminals can move between sandboxes with no change in their total.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub struct TerminalSharing {
    block: Block,
    /// The host's count when the sandboxes' were last listed, and when that was.
    listed: Option<(u64, Instant)>,
    generation: u64,
    budget: HostBudget,
    exhaustion: Exhaustion,
}

impl TerminalSharing {
    pub fn new(block: Block) -> Self {
        Self {
            block,
            listed: None,
            generation: 0,
            budget: HostBudget::default(),
            exhaustion: Exhaustion::default(),
        }
    }

    pub fn balance(&mut self, members: &mut SlotShares) -> Result<()> {
        let setting = |name| host::read_number(format!("/proc/sys/kernel/pty/{name}"));
        let used = setting("nr")?;
        let is_stale =
            self.listed.is_none_or(|(count, at)| count != used || at.elapsed() >= REFRESH_INTERVAL);
        let must_evict = self.exhaustion.is_lasting(self.budget);
        if !is_stale && !must_evict && self.generation == members.generation {
            return Ok(());
        }
        let cgroups = members.cgroups.clone();
        let holdings = members.measure(|slot, member| {
            let may_have_changed =
                |table: &TerminalTable| is_stale && (used > 0 || !table.numbers.is_empty());
            if member.tenant.is_some() && member.terminals.as_ref().is_none_or(may_have_changed) {
                let limit = member.terminals.take().and_then(|table| table.limit);
                member.terminals = list(cgroups.slot(slot))?.map(|numbers| TerminalTable { numbers, limit });
            }
            Ok(member.terminals.as_ref().map(|table| table.numbers.len() as u64))
        })?;
        // The kernel refuses the terminal that would reach its limit.
        let limit = setting("max")?.saturating_sub(setting("reserve")? + 1);
        let budget = HostBudget::under(limit, used, holdings.total(), 0);
        // That reserve is outside the limit. This one only says how much is too little to be blamed.
        self.budget = HostBudget { reserve: limit / 4, ..budget };
        if must_evict {
            members.evict_largest(Resource::Terminals, &holdings)?;
        }
        for (slot, held, project) in holdings.assigned() {
            let Some(table) = members.slots.get_mut(&slot).and_then(|member| member.terminals.as_mut())
            else {
                continue;
            };
            let wanted = limit_for(
                &table.numbers,
                project.headroom(room(project.held, budget.free()), held, MAX_PARTS),
            );
            if table.limit != Some(wanted) {
                remount(cgroups.slot(slot), &terminal_options(self.block.slot(slot).root, wanted))?;
                table.limit = Some(wanted);
            }
        }
        self.generation = members.generation;
        if is_stale {
            self.listed = Some((used, Instant::now()));
        }
        Ok(())
    }
}

/// How a sandbox's `devpts` is mounted.
pub fn terminal_options(guest_root: u32, limit: u32) -> [(&'static str, String); 4] {
    let group = (guest_root + TERMINAL_GROUP).to_string();
    [("ptmxmode", "666".to_owned()), ("mode", "620".to_owned()), ("gid", group), ("max", limit.to_string())]
}

/// The limit is on a terminal's number, so it is the one that leaves `headroom` unused numbers below it.
/// Zero would mean no limit.
fn limit_for(numbers: &BTreeSet<u32>, headroom: u64) -> u32 {
    let mut unused = (0..MAX_TERMINALS).filter(|number| !numbers.contains(number));
    unused.nth(headroom.try_into().unwrap_or(usize::MAX)).unwrap_or(MAX_TERMINALS).max(1)
}

/// Only the kernel makes names in a `devpts`.
fn list(group: SlotGroup<'_>) -> Result<Option<BTreeSet<u32>>> {
    let Some(mount) = open(group)? else { return Ok(None) };
    let names =
        host::names(format!("/proc/self/fd/{}", mount.as_raw_fd())).step("list a sandbox's terminals")?;
    Ok(Some(names.iter().filter_map(|name| name.parse().ok()).collect()))
}

/// A remount resets every option that it is not given.
fn remount(group: SlotGroup<'_>, options: &[(&str, String)]) -> Result<()> {
    let Some(mount) = open(group)? else { return Ok(()) };
    let remount = || {
        let context =
            rustix::mount::fspick(&mount, "", FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC)?;
        options
            .iter()
            .try_for_each(|(name, value)| rustix::mount::fsconfig_set_string(&context, *name, value))?;
        rustix::mount::fsconfig_reconfigure(&context)
    };
    remount().step("limit a sandbox's terminals")
}

/// The slot's own `devpts`. A tool has none, and a launch that is under way still sees the host's.
fn open(group: SlotGroup<'_>) -> Result<Option<OwnedFd>> {
    let step = "open a sandbox's terminals";
    let open_root =
        |agent| Ok(rustix::fs::openat(agent, "root", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    let Some(root) = files::unless_gone(group.open_agent().and_then(open_root)).step(step)? else {
        return Ok(None);
    };
    let (flags, resolve) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    let Ok(mount) = rustix::fs::openat2(root, "dev/pts", flags, Mode::empty(), resolve) else {
        return Ok(None);
    };
    let device = rustix::fs::fstat(&mount).step(step)?.st_dev;
    let is_hosts = rustix::fs::stat("/dev/pts").is_ok_and(|hosts| hosts.st_dev == device);
    let is_devpts = rustix::fs::fstatfs(&mount).step(step)?.f_type == libc::DEVPTS_SUPER_MAGIC;
    Ok((is_devpts && !is_hosts).then_some(mount))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_low_numbers_gains_a_sandbox_nothing() {
        assert_eq!(limit_for(&(0..50).collect(), 10), 60);
        assert_eq!(limit_for(&(200..250).collect(), 10), 10);
        assert_eq!(limit_for(&(200..250).collect(), 0), 1);
        assert_eq!(limit_for(&BTreeSet::new(), 3000), MAX_TERMINALS);
    }
}

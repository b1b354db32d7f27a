//! Changing what memory a running slot has: a loan while it is saved or restored, and swap while it is paused.

use std::path::PathBuf;
use std::time::Duration;

use forkyard_protocol::keeper::Limits;

use super::limits::GroupLimits;
use super::{Controller, SlotGroup, WORK};
use crate::error::{Result, after_undoing};
use crate::{host, wait};

/// How long a slot gets to free what it was lent.
const REPAYMENT_TIMEOUT: Duration = Duration::from_secs(10);

impl SlotGroup<'_> {
    /// Sets the slot's limit to `bytes` above its usual one. A slot that keeps more than that is ended.
    pub fn lend_memory(self, usual: Limits, bytes: u64) -> Result<()> {
        let limits = Limits { memory_bytes: usual.memory_bytes.saturating_add(bytes), ..usual };
        let [slot, work] = self.memory_groups()?;
        // The kernel frees a deleted file a moment after its last user has gone.
        let _ = wait::until(REPAYMENT_TIMEOUT, || {
            Ok(self.held_memory().is_none_or(|held| held <= limits.memory_bytes))
        });
        let backend = self.cgroups.backend();
        backend
            .change_memory_limit(&work, GroupLimits::of_work(limits).memory)
            .and_then(|()| backend.change_memory_limit(&slot, GroupLimits::of_slot(limits).memory))
            .map_err(|error| if bytes == 0 { after_undoing(error, self.kill_init()) } else { error })
    }

    pub fn allow_swap(self, is_allowed: bool) -> Result<()> {
        self.memory_groups()?
            .iter()
            .try_for_each(|group| self.cgroups.backend().allow_swap(group, is_allowed))
    }

    /// Goes on until nothing more will go, or the slot has been woken.
    pub fn swap_out(self) -> Result<()> {
        let [slot, _] = self.memory_groups()?;
        while self.is_paused() && self.cgroups.backend().reclaim(&slot) {}
        Ok(())
    }

    /// What `work` has that the kernel cannot drop.
    fn held_memory(self) -> Option<u64> {
        let ([_, work], files) = (self.memory_groups().ok()?, self.cgroups.backend().files());
        let statistics = host::read(work.join("memory.stat")).ok()?;
        let droppable = files.reclaimable.iter().filter_map(|name| host::field(&statistics, name)).sum();
        Some(host::read_number(work.join(files.memory_usage)).ok()?.saturating_sub(droppable))
    }

    fn memory_groups(self) -> Result<[PathBuf; 2]> {
        let slot = self.cgroups.require(Controller::Memory)?.join(self.slot.to_string());
        Ok([slot.clone(), slot.join(WORK)])
    }
}

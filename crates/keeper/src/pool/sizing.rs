//! How large a pool should be. This is arithmetic alone.

use crate::host::{GIB, MIB};

/// A pool's size is a multiple of this.
pub const GRAIN: u64 = 128 * MIB;
/// The smallest pool that is worth making.
pub const MIN_SIZE: u64 = 512 * MIB;
/// With less than this free, nothing new is started.
pub const MIN_FREE: u64 = 256 * MIB;
/// Left on the host whatever the operator chose, or the server would find its own disk full.
pub const MIN_HOST_RESERVE: u64 = 128 * MIB;
/// A large pool keeps one part in this many free, if that is more than its headroom.
const FREE_SHARE: u64 = 8;
/// A pool cannot grow while it shrinks, so it shrinks by no more than this at a time.
const MAX_SHRINK_STEP: u64 = GIB;

/// A pool and its host at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub size: u64,
    pub free: u64,
    pub headroom: u64,
    pub host_free: u64,
    pub host_reserve: u64,
}

impl Sizes {
    pub fn growth(self) -> u64 {
        let wanted = self.wanted_free();
        if self.free >= wanted { 0 } else { affordable(wanted, self.host_free, self.host_reserve) }
    }

    /// What can go without the pool growing straight back. A host that is short of its reserve gets
    /// the headroom too.
    pub fn surplus(self) -> u64 {
        let beyond = |kept: u64| self.free.saturating_sub(kept + GRAIN);
        let owed = self.host_reserve.saturating_sub(self.host_free).next_multiple_of(GRAIN);
        let surplus = beyond(self.wanted_free()).max(beyond(MIN_FREE).min(owed));
        surplus.min(self.size.saturating_sub(MIN_SIZE)).min(MAX_SHRINK_STEP) / GRAIN * GRAIN
    }

    fn wanted_free(self) -> u64 {
        self.headroom.max(self.size / FREE_SHARE)
    }
}

/// As much of `wanted` as the host can spare.
pub fn affordable(wanted: u64, host_free: u64, host_reserve: u64) -> u64 {
    wanted.min(host_free.saturating_sub(host_reserve)) / GRAIN * GRAIN
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_has_shrunk_still_takes_work_and_does_not_grow_back() {
        let amounts = || (0..60).map(|index: u64| index.pow(3) * 5 * MIB);
        for (used, free) in amounts().flat_map(|used| amounts().map(move |free| (used, free))) {
            for host_free in [0, GIB, 2 * GIB - 1, 100 * GIB] {
                let size = (used + free).next_multiple_of(GRAIN).max(MIN_SIZE);
                let before = Sizes { size, free, headroom: 2 * GIB, host_free, host_reserve: 2 * GIB };
                let step = before.surplus();
                let after =
                    Sizes { size: size - step, free: free - step, host_free: host_free + step, ..before };
                let settled = after.size >= MIN_SIZE && after.free >= MIN_FREE && after.growth() == 0;
                assert!(step == 0 || settled, "{before:?}");
            }
        }
    }
}

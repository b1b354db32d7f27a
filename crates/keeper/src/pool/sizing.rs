//! How large a pool should be. This is arithmetic alone.
//!
//! Free space is not all that counts. btrfs allots the pool to data or to metadata in chunks, and a file that
//! is not yet written out holds some hundreds of kilobytes of metadata in reserve. If metadata cannot get
//! another chunk, those reservations wait for one another, however much is free in the chunks for data.

use forkyard_protocol::storage::PoolRoom;

use crate::host::{GIB, MIB};

/// A pool's size is a multiple of this.
pub const GRAIN: u64 = 128 * MIB;
/// The smallest pool that is worth making.
pub const MIN_SIZE: u64 = 512 * MIB;
/// No account is given this much of what is free, and with less nothing new is started.
pub const KEPT_FOR_STOPS: u64 = 128 * MIB;
/// What shrinking leaves free, even for a host that is short.
const MIN_FREE: u64 = 256 * MIB;
/// With less room than this for metadata, that room is all that counts as free.
const SCARCE_METADATA: u64 = 32 * MIB;
/// Left on the host whatever the operator chose, or the server would find its own disk full.
pub const MIN_HOST_RESERVE: u64 = 128 * MIB;
const MAX_MARGIN: u64 = GIB;
/// A large pool keeps one part in this many free, if that is more than its headroom.
const FREE_SHARE: u64 = 8;
/// A pool cannot grow while it shrinks, so it shrinks by no more than this at a time.
const MAX_SHRINK_STEP: u64 = GIB;
/// A chunk is at most one part in this many of the pool, and at most [`MAX_CHUNK`].
const CHUNK_SHARE: u64 = 10;
const MAX_CHUNK: u64 = GIB;

/// The kernel withholds a few megabytes as a rule. It counts one tree's size from zero at each mount, and if
/// deletions then shrink that tree, the count wraps and it withholds 512 MiB.
/// Past this, there is so little metadata that moving it all is quick.
const MAX_WITHHELD: u64 = 384 * MIB;
/// With less room than this for metadata, making many files takes from two to nine times as long.
const AMPLE_METADATA: u64 = 128 * MIB;
/// A chunk for metadata that holds what is withheld and the usual room, and a pool that can have one so large.
pub const LARGE_CHUNK: u64 = 768 * MIB;
const SIZE_FOR_LARGE_CHUNK: u64 = 8 * GIB;

/// A pool and its host at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub size: u64,
    pub free: u64,
    /// What no chunk has taken.
    pub unallotted: u64,
    /// What is free in the chunks for metadata, and how much writers have reserved of it or beyond it.
    pub metadata_free: u64,
    pub metadata_reserved: u64,
    /// What the kernel keeps of those chunks for itself, beyond all the metadata that there is.
    pub metadata_withheld: u64,
    pub headroom: u64,
    pub host_free: u64,
    pub host_reserve: u64,
}

impl Sizes {
    pub fn growth(self) -> u64 {
        let for_data = if self.free < self.wanted_free() { self.wanted_free() } else { 0 };
        let for_metadata = self.wanted_unallotted().saturating_sub(self.unallotted).next_multiple_of(GRAIN);
        let for_chunk = if self.is_cramped() { SIZE_FOR_LARGE_CHUNK.saturating_sub(self.size) } else { 0 };
        affordable(for_data.max(for_metadata).max(for_chunk), self.host_free, self.host_reserve)
    }

    /// Whether metadata needs a [`LARGE_CHUNK`], and there is room for one. The kernel would add none by itself.
    pub fn needs_rebalance(self) -> bool {
        self.is_cramped() && self.size >= SIZE_FOR_LARGE_CHUNK && self.unallotted >= self.wanted_unallotted()
    }

    fn is_cramped(self) -> bool {
        self.metadata_withheld > MAX_WITHHELD && self.metadata_free < AMPLE_METADATA
    }

    pub fn room(self) -> PoolRoom {
        let (free, for_metadata) =
            (self.free.saturating_sub(KEPT_FOR_STOPS), self.metadata_free + self.unallotted);
        let growth = affordable(u64::MAX, self.host_free, self.host_reserve);
        let is_scarce = for_metadata + growth < SCARCE_METADATA;
        PoolRoom { free: if is_scarce { free.min(for_metadata) } else { free }, growth }
    }

    /// What can go without the pool growing straight back. A host that is short of its reserve gets
    /// the headroom too.
    pub fn surplus(self) -> u64 {
        let beyond = |kept: u64| self.free.saturating_sub(kept + GRAIN);
        let owed = self.host_reserve.saturating_sub(self.host_free).next_multiple_of(GRAIN);
        let unwanted = match self.wanted_unallotted() {
            // Shrinking also packs chunks together, so it can return more than is unallotted.
            0 => beyond(self.wanted_free()),
            wanted => beyond(self.wanted_free()).min(self.unallotted.saturating_sub(wanted)),
        };
        let surplus = unwanted.max(beyond(MIN_FREE).min(owed));
        surplus.min(self.size.saturating_sub(MIN_SIZE)).min(MAX_SHRINK_STEP) / GRAIN * GRAIN
    }

    fn wanted_free(self) -> u64 {
        self.headroom.max(self.size / FREE_SHARE)
    }

    /// While metadata is short, room for its next chunk, even if data takes one first.
    fn wanted_unallotted(self) -> u64 {
        let short = self.is_cramped() || self.metadata_reserved > self.metadata_free / 2;
        if short { 2 * (self.size / CHUNK_SHARE).min(MAX_CHUNK) } else { 0 }
    }
}

/// What a pool leaves to the host: its reserve, and a margin for output and records.
pub fn with_margin(host_reserve: u64) -> u64 {
    host_reserve.saturating_add(MAX_MARGIN.min(host_reserve / 2))
}

/// The size of a new pool. It takes from the margin only to reach [`MIN_SIZE`].
pub fn initial_size(wanted: u64, host_free: u64, host_reserve: u64) -> u64 {
    affordable(wanted, host_free, with_margin(host_reserve)).max(affordable(
        MIN_SIZE,
        host_free,
        host_reserve,
    ))
}

/// As much of `wanted` as the host can spare.
fn affordable(wanted: u64, host_free: u64, host_reserve: u64) -> u64 {
    wanted.min(host_free.saturating_sub(host_reserve)) / GRAIN * GRAIN
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Idle, with plenty free, and all of that in chunks for data.
    const ALLOTTED: Sizes = Sizes {
        size: 8 * GIB,
        free: 6 * GIB,
        unallotted: 0,
        metadata_free: 8 * MIB,
        metadata_reserved: 0,
        metadata_withheld: 5 * MIB,
        headroom: 2 * GIB,
        host_free: 100 * GIB,
        host_reserve: 2 * GIB,
    };

    #[test]
    fn a_pool_with_free_space_grows_only_while_metadata_is_short() {
        let busy = Sizes { metadata_reserved: 8 * MIB, ..ALLOTTED };
        assert_eq!((ALLOTTED.growth(), ALLOTTED.surplus()), (0, GIB));
        assert_eq!((busy.growth(), busy.surplus()), (13 * GRAIN, 0));
        assert_eq!(Sizes { metadata_free: 16 * MIB, ..busy }.growth(), 0);
        assert_eq!(Sizes { host_free: busy.host_reserve, ..busy }.growth(), 0);
    }

    #[test]
    fn what_the_kernel_withholds_is_made_up_for_by_growing_and_then_by_a_rebalance() {
        let cramped = Sizes { metadata_withheld: 500 * MIB, ..ALLOTTED };
        assert_eq!((cramped.growth(), cramped.needs_rebalance()), (13 * GRAIN, false));
        let grown = Sizes { unallotted: 3 * GIB, ..cramped };
        assert_eq!((grown.growth(), grown.needs_rebalance()), (0, true));
        let small = Sizes { size: 6 * GIB, ..grown };
        assert_eq!((small.growth(), small.needs_rebalance()), (2 * GIB, false));
        assert!(!Sizes { metadata_free: AMPLE_METADATA, ..grown }.needs_rebalance());
        assert!(!Sizes { metadata_withheld: 5 * MIB, ..grown }.needs_rebalance());
    }

    #[test]
    fn space_that_metadata_cannot_use_is_no_room_once_the_pool_cannot_grow() {
        assert_eq!(ALLOTTED.room().free, 6 * GIB - KEPT_FOR_STOPS);
        let PoolRoom { free, growth } = Sizes { host_free: 0, ..ALLOTTED }.room();
        assert_eq!((free, growth), (ALLOTTED.metadata_free, 0));
    }

    #[test]
    fn no_amount_of_reserved_metadata_keeps_a_pool_growing() {
        let unallotted = 2 * MAX_CHUNK;
        let sizes = Sizes { unallotted, metadata_free: 0, metadata_reserved: 1000 * GIB, ..ALLOTTED };
        assert_eq!(sizes.growth(), 0);
    }

    #[test]
    fn a_pool_that_has_shrunk_still_takes_work_and_does_not_grow_back() {
        let amounts = || (0..60).map(|index: u64| index.pow(3) * 5 * MIB);
        for (used, free) in amounts().flat_map(|used| amounts().map(move |free| (used, free))) {
            let size = (used + free).next_multiple_of(GRAIN).max(MIN_SIZE);
            for (unallotted, metadata_reserved) in [(0, 0), (free / 2, 20 * MIB), (free, GIB)] {
                for host_free in [0, GIB, 2 * GIB - 1, 100 * GIB] {
                    let before = Sizes { size, free, unallotted, metadata_reserved, host_free, ..ALLOTTED };
                    let step = before.surplus();
                    let after = Sizes {
                        size: size - step,
                        free: free - step,
                        unallotted: unallotted.saturating_sub(step),
                        host_free: host_free + step,
                        ..before
                    };
                    let settled = after.size >= MIN_SIZE && after.free >= MIN_FREE && after.growth() == 0;
                    assert!(step == 0 || settled, "{before:?}");
                }
            }
        }
    }
}

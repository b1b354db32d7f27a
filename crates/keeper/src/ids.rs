//! Who gets which user and group ids.
//!
//! Each server has a block of 2^27 ids, cut into 2,048 ranges of 65,536. Range 0 holds one id for
//! each slot, which owns that slot's user namespace: the kernel counts processes, inotify watches
//! and the like against the owner. Slot `n` has range `n + 1`.

use std::ops::Range;

use forkyard_protocol::Slot;
use rustix::process::{Gid, Uid};
use rustix::thread::{CapabilitiesSecureBits, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::error::{ErrorContext, Result};

/// The ids that a guest has.
pub const RANGE_SIZE: u32 = 1 << 16;
const BLOCK_SIZE: u32 = 1 << 27;

/// The user and group of every server: the last id below the first block.
pub const SERVER_ID: u32 = BLOCK_SIZE - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block(u32);

/// The host's ids for one slot.
#[derive(Clone, Copy, Debug)]
pub struct SlotIds {
    /// Owns the user namespace, and is not mapped into it.
    pub owner: u32,
    /// The guest's id 0.
    pub root: u32,
}

impl Block {
    /// Every block. They end at 2^31, above which many programs take an id to be negative.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..16).map(Self)
    }

    pub fn number(self) -> u32 {
        self.0
    }

    pub fn slot(self, slot: Slot) -> SlotIds {
        let (first, number) = (self.0 * BLOCK_SIZE, u32::from(slot.number()));
        SlotIds { owner: first + number, root: first + (number + 1) * RANGE_SIZE }
    }

    /// Whether any of the block's ids are given out in the text of `/etc/subuid` or `/etc/subgid`.
    pub fn overlaps(self, delegations: &str) -> bool {
        let first = u64::from(self.0 * BLOCK_SIZE);
        let end = first + u64::from(BLOCK_SIZE);
        delegations.lines().filter_map(delegation).any(|ids| ids.start < end && first < ids.end)
    }
}

fn delegation(line: &str) -> Option<Range<u64>> {
    let mut numbers = line.split(':').skip(1).map(|number| number.trim().parse::<u64>().ok());
    let (first, count) = (numbers.next()??, numbers.next()??);
    Some(first..first.saturating_add(count))
}

/// Makes `id` the only user and group of a process with one thread.
pub fn assume(id: u32) -> Result<()> {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    set_thread_groups(&[]).step("drop supplementary groups")?;
    set_thread_res_gid(group, group, group).step(format_args!("become group {id}"))?;
    set_thread_res_uid(user, user, user).step(format_args!("become user {id}"))
}

/// Like [`assume`], but root's capabilities stay. Entering a user namespace ends the exemption.
pub fn assume_with_capabilities(id: u32) -> Result<()> {
    rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
        .step("keep capabilities across a change of user")?;
    assume(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_id_is_used_twice() {
        let slots = Block::all().flat_map(|block| Slot::all().map(move |slot| block.slot(slot)));
        let mut ranges: Vec<_> =
            slots.flat_map(|ids| [(ids.owner, ids.owner + 1), (ids.root, ids.root + RANGE_SIZE)]).collect();
        ranges.push((SERVER_ID, SERVER_ID + 1));
        ranges.sort_unstable();
        assert!(ranges.is_sorted_by(|earlier, later| earlier.1 <= later.0));
        assert_eq!(ranges.last().unwrap().1, 1 << 31);
    }

    #[test]
    fn a_block_is_avoided_if_even_one_of_its_ids_is_delegated() {
        let avoided = |text| Block::all().filter(|block| block.overlaps(text)).collect::<Vec<_>>();
        assert_eq!(avoided("user:100000:65536\n\n# a comment\nuser:134217727:1\n"), []);
        assert_eq!(avoided("user:134217727:2\r\n"), [Block(1)]);
        assert_eq!(avoided("user:268435455:2"), [Block(1), Block(2)]);
        assert_eq!(avoided("user:1:18446744073709551615").len(), 15);
    }
}

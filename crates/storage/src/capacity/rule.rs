//! How much more a project may store. This is arithmetic alone.
//!
//! Two things can run short, and [the one rule](forkyard_share) divides each: the disks' pool with what it can
//! grow into, and the host's disk beyond its reserve, where output and records lie.

use forkyard_model::MIB;
use forkyard_protocol::storage::PoolRoom;
use forkyard_share::room;

/// With less than this free on the host's disk, nothing new is put on record.
pub const MIN_HOST_FREE: u64 = 32 * MIB;
/// The output and records that a project may have even if something else has taken the host to its reserve.
pub const BASIC_FILE_BYTES: u64 = 64 * MIB;
/// Output stops this far ahead of commands, so that a project that is full can still look and clean up.
pub const COMMAND_GRACE: u64 = 4 * MIB;
/// What a session needs to boot.
pub const START_BYTES: u64 = 4 * MIB;
/// Starts end ahead of writes: when a project's room is less than one part in this many of what is free.
const START_SHARE: u64 = 8;
/// What a large holder leaves of the pool as it stands, so that others can write while it grows.
const LEFT_WHILE_GROWING: u64 = 256 * MIB;
/// How far commands and audit entries may take a project past its quota.
const QUOTA_GRACE: u64 = 16 * MIB;

/// What a project may add to the pool until the next adjustment, however fast it writes.
///
/// Together the `writers` get no more than a lone newcomer would, so something is left even if all write at once.
pub fn pool_grant(held: u64, pool: PoolRoom, writers: u64) -> u64 {
    let all = pool.free.saturating_add(pool.growth);
    let present = room(held, pool.free).max(pool.free.saturating_sub(LEFT_WHILE_GROWING));
    room(held, all).min(room(0, all) / writers.max(1)).min(present)
}

/// What a project could add to the pool if nobody else wrote.
pub fn pool_room(held: u64, pool: PoolRoom) -> u64 {
    room(held, pool.free.saturating_add(pool.growth))
}

pub fn may_start(held: u64, pool: PoolRoom) -> bool {
    let all = pool.free.saturating_add(pool.growth);
    room(held, all) >= START_BYTES.max(all / START_SHARE)
}

/// What may be added to `files` bytes of output and records.
pub fn file_room(files: u64, host_free: u64, host_reserve: u64) -> u64 {
    let basic =
        BASIC_FILE_BYTES.saturating_sub(files).min(room(files, host_free.saturating_sub(MIN_HOST_FREE)));
    room(files, host_free.saturating_sub(host_reserve.max(MIN_HOST_FREE))).max(basic)
}

/// Whether a project is too far past its quota to add to one `part` of what it holds. A small part may grow
/// regardless, so that one whose quota was lowered can still run commands and read its files.
pub fn is_overdrawn(held: u64, part: u64, quota: u64) -> bool {
    held > quota.saturating_add(QUOTA_GRACE) && part > QUOTA_GRACE.max(quota / 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1024 * MIB;

    /// Projects take all that they are granted, at the same moment, until none is granted more.
    fn fill(held: &mut [u64], free: &mut u64, writers: u64) {
        loop {
            let pool = PoolRoom { free: *free, growth: 0 };
            let grants: Vec<_> = held.iter().map(|held| pool_grant(*held, pool, writers)).collect();
            *free = free.checked_sub(grants.iter().sum()).unwrap();
            held.iter_mut().zip(&grants).for_each(|(held, grant)| *held += grant);
            if grants.iter().all(|grant| *grant == 0) {
                return;
            }
        }
    }

    #[test]
    fn a_lone_writer_gets_nine_tenths_even_beside_idle_projects_and_is_then_refused_first() {
        for writers in [1, 2, 50] {
            let (mut held, mut free) = ([0], 100 * GIB);
            fill(&mut held, &mut free, writers);
            let pool = PoolRoom { free, growth: 0 };
            assert_eq!((held[0] + MIB) / GIB, 90);
            assert!(!may_start(held[0], pool) && may_start(GIB, pool));
        }
    }

    #[test]
    fn writers_that_all_take_their_grants_at_once_leave_room_for_a_newcomer() {
        for writers in 2..20 {
            let (mut held, mut free) = (vec![0; writers], 100 * GIB);
            fill(&mut held, &mut free, writers as u64);
            assert!(may_start(0, PoolRoom { free, growth: 0 }), "{writers}");
        }
    }

    #[test]
    fn a_large_holder_cannot_empty_a_pool_that_has_yet_to_grow() {
        let pool = PoolRoom { free: GIB, growth: 1000 * GIB };
        assert_eq!(pool_grant(50 * GIB, pool, 1), GIB - LEFT_WHILE_GROWING);
    }

    #[test]
    fn only_a_small_holder_writes_into_the_hosts_reserve() {
        assert_eq!(file_room(0, GIB, 2 * GIB), BASIC_FILE_BYTES);
        assert_eq!(file_room(BASIC_FILE_BYTES, GIB, 2 * GIB), 0);
        assert_eq!(file_room(0, MIN_HOST_FREE, 0), 0);
        assert_eq!(file_room(0, 12 * GIB, 2 * GIB), 9 * GIB);
    }
}

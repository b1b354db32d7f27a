//! How much of a resource all sandboxes together may have, and how a project's room is divided.

use std::time::{Duration, Instant};

/// How long a resource may stay used up before the project that holds the most loses a sandbox.
const EXHAUSTION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostBudget {
    /// By all of this server's slots.
    pub held: u64,
    /// The most that they may hold.
    pub capacity: u64,
    /// What is left beyond that for the server, the keeper and the host.
    pub reserve: u64,
    /// All that there is, for them and for everything else.
    pub limit: u64,
}

impl HostBudget {
    /// Under one limit, of which `used` is taken by the slots and by everything else.
    pub fn under(limit: u64, used: u64, held: u64, reserve: u64) -> Self {
        let capacity = limit.saturating_sub(reserve).saturating_sub(used.saturating_sub(held));
        Self { held, capacity, reserve, limit }
    }

    pub fn tighter(self, other: Self) -> Self {
        let limit = self.limit.min(other.limit);
        Self { limit, ..if other.capacity < self.capacity { other } else { self } }
    }

    pub fn free(self) -> u64 {
        self.capacity.saturating_sub(self.held)
    }

    /// Whether limits that were worked out for `earlier` are out of date.
    pub fn differs_from(self, earlier: Self) -> bool {
        self.held != earlier.held || self.free().abs_diff(earlier.free()) > earlier.free() / 16
    }
}

/// Limits are set ahead of use, so several projects that all burst at once can still take everything.
#[derive(Default)]
pub struct Exhaustion(Option<Instant>);

impl Exhaustion {
    /// Whether the slots have had all of the resource for too long. Sandboxes that hold little are not to blame.
    pub fn is_lasting(&mut self, budget: HostBudget) -> bool {
        let exhausted = budget.free() <= budget.capacity / 200 && budget.held > budget.reserve;
        self.0 = exhausted.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.take_if(|since| since.elapsed() >= EXHAUSTION_TIMEOUT).is_some()
    }
}

/// One sandbox's part of its project's `room`: half goes in equal `parts`, and half by what each holds.
///
/// The result is rounded down to five binary digits, so that an idle sandbox's limit seldom changes.
pub fn headroom(room: u64, parts: u64, held: u64, held_by_project: u64) -> u64 {
    let parts = parts.max(1);
    let weighted = room.saturating_mul(held).checked_div(held_by_project).unwrap_or(room / parts);
    let exact = (room / parts).midpoint(weighted);
    let dropped = exact.checked_ilog2().unwrap_or(0).saturating_sub(4);
    exact >> dropped << dropped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_others_use_and_the_reserve_are_not_the_sandboxes_to_take() {
        let budget = HostBudget::under(1000, 400, 300, 200);
        assert_eq!((budget.capacity, budget.free()), (700, 400));
        assert_eq!(HostBudget::under(1000, 990, 10, 200).free(), 0);
        assert_eq!(HostBudget::under(9000, 8990, 10, 200).tighter(budget).limit, 1000);
    }

    #[test]
    fn only_a_lasting_exhaustion_by_the_sandboxes_counts() {
        let lasts = |budget| {
            let mut exhaustion = Exhaustion::default();
            assert!(!exhaustion.is_lasting(budget));
            exhaustion.0 = exhaustion.0.map(|since| since - EXHAUSTION_TIMEOUT);
            exhaustion.is_lasting(budget)
        };
        assert!(lasts(HostBudget::under(1000, 800, 800, 200)));
        assert!(!lasts(HostBudget::under(1000, 720, 720, 200)));
        assert!(!lasts(HostBudget::under(1000, 1000, 50, 200)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_parts_come_to_nearly_all_of_the_room_and_never_to_more(
            room in 0..1u64 << 22,
            held in prop::collection::vec(0..5000u64, 1..32),
        ) {
            let (parts, total) = (held.len() as u64, held.iter().sum());
            let given: u64 = held.iter().map(|held| headroom(room, parts, *held, total)).sum();
            prop_assert!(given <= room);
            prop_assert!(given + 2 * parts >= room * 15 / 16);
        }
    }
}

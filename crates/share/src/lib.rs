//! One rule for everything that projects share: **nobody may hold more than nine times what is left free.**
//!
//! A lone project can so take nine tenths of a resource, and the next nine tenths of the rest. As the free
//! part shrinks, the limit falls on the largest holder first. The rule needs no list of projects and no
//! settings. Packet switches divide their buffers in the same way, with what they call a dynamic threshold.
//!
//! [`room`] is the rule, for what is measured, such as bytes on a disk. [`Shares`] applies it to what is
//! counted as it is taken, such as slots. [`Budget`] divides the server's own descriptors and memory.

mod budget;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use crate::budget::{Budget, BudgetAccount, BudgetCharge, Cost, Division, MAX_HEADER_BYTES};

const WEIGHT: u64 = 9;

/// How much more may be taken by one who holds `held`, while `free` is left for all.
///
/// `free` excludes whatever is reserved for the server, the keeper and the host.
pub fn room(held: u64, free: u64) -> u64 {
    free.saturating_mul(WEIGHT).saturating_sub(held) / (WEIGHT + 1)
}

/// A refusal under the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The server is short of {resource}: you hold {held}, and {free} are left for all.")]
pub struct Shortage {
    /// In the plural, such as "terminals".
    pub resource: &'static str,
    pub held: u64,
    pub free: u64,
}

/// Who holds how much of one resource. Clones count together.
#[derive(Clone, Debug)]
pub struct Shares<K>(Arc<Mutex<ShareLedger<K>>>);

#[derive(Debug)]
struct ShareLedger<K> {
    resource: &'static str,
    capacity: u64,
    total: u64,
    held: HashMap<K, u64>,
}

/// A part of a resource, which is given back when this is dropped.
#[derive(Debug)]
pub struct Share<K: Clone + Eq + Hash> {
    shares: Shares<K>,
    holder: K,
    amount: u64,
}

impl<K: Clone + Eq + Hash> Shares<K> {
    pub fn new(resource: &'static str, capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(ShareLedger { resource, capacity, total: 0, held: HashMap::new() })))
    }

    pub fn take(&self, holder: &K, amount: u64) -> Result<Share<K>, Shortage> {
        let mut share = self.assume(holder, 0);
        share.grow(amount)?;
        Ok(share)
    }

    /// Counts what cannot be refused, such as that which was taken before a restart.
    pub fn assume(&self, holder: &K, amount: u64) -> Share<K> {
        self.ledger().add(holder, amount);
        Share { shares: self.clone(), holder: holder.clone(), amount }
    }

    pub fn held(&self, holder: &K) -> u64 {
        self.ledger().held_by(holder)
    }

    /// How much more the holder may take just now.
    pub fn room(&self, holder: &K) -> u64 {
        let Shortage { held, free, .. } = self.shortage(holder);
        room(held, free)
    }

    fn shortage(&self, holder: &K) -> Shortage {
        self.ledger().shortage(holder)
    }

    fn ledger(&self) -> MutexGuard<'_, ShareLedger<K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Clone + Eq + Hash> ShareLedger<K> {
    fn held_by(&self, holder: &K) -> u64 {
        self.held.get(holder).copied().unwrap_or(0)
    }

    /// What a refusal of the holder would say.
    fn shortage(&self, holder: &K) -> Shortage {
        let free = self.capacity.saturating_sub(self.total);
        Shortage { resource: self.resource, held: self.held_by(holder), free }
    }

    fn add(&mut self, holder: &K, amount: u64) {
        if amount > 0 {
            self.total += amount;
            *self.held.entry(holder.clone()).or_default() += amount;
        }
    }

    fn subtract(&mut self, holder: &K, amount: u64) {
        self.total -= amount;
        match self.held.get_mut(holder) {
            Some(held) if *held > amount => *held -= amount,
            _ => drop(self.held.remove(holder)),
        }
    }
}

impl<K: Clone + Eq + Hash> Share<K> {
    pub fn grow(&mut self, amount: u64) -> Result<(), Shortage> {
        let mut ledger = self.shares.ledger();
        let shortage = ledger.shortage(&self.holder);
        if amount > room(shortage.held, shortage.free) {
            return Err(shortage);
        }
        ledger.add(&self.holder, amount);
        self.amount += amount;
        Ok(())
    }
}

impl<K: Clone + Eq + Hash> Drop for Share<K> {
    fn drop(&mut self) {
        self.shares.ledger().subtract(&self.holder, self.amount);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn take_all(shares: &Shares<&'static str>, holder: &'static str) -> Vec<Share<&'static str>> {
        std::iter::from_fn(|| shares.take(&holder, 1).ok()).collect()
    }

    #[test]
    fn a_lone_holder_gets_nine_tenths_and_the_next_nine_tenths_of_the_rest() {
        let shares = Shares::new("terminals", 1000);
        let (first, second) = (take_all(&shares, "first"), take_all(&shares, "second"));
        assert_eq!([first.len(), second.len()], [900, 90]);
        assert_eq!(
            shares.take(&"first", 1).unwrap_err(),
            Shortage { resource: "terminals", held: 900, free: 10 }
        );
        drop(first);
        assert_eq!([shares.held(&"first"), shares.held(&"second")], [0, 90]);
        assert_eq!(take_all(&shares, "first").len(), 819);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whoever_holds_more_is_refused_first(less: u64, more: u64, free: u64) {
            prop_assert!(room(less.max(more), free) <= room(less.min(more), free));
        }

        #[test]
        fn something_is_always_left(held in 0..1u64 << 50, free in 1..1u64 << 50) {
            let taken = room(held, free);
            prop_assert!(taken < free);
            prop_assert!(taken == 0 || held + taken <= WEIGHT * (free - taken));
        }
    }
}

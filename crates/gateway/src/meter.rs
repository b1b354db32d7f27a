//! Counting a sandbox's bytes, and holding them, its lookups and the work that it causes to a rate.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

/// How much unused time a rate saves up for a burst.
const BURST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Rate {
    per_second: NonZeroU64,
    /// When all that has passed will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Rate {
    pub fn new(per_second: NonZeroU64) -> Self {
        Self { per_second, paid_at: Mutex::new(Instant::now()) }
    }

    fn cost(&self, amount: u64) -> Duration {
        Duration::from_nanos(amount.saturating_mul(1_000_000_000) / self.per_second)
    }

    /// Charges for what has passed, and gives the time before which nothing more should.
    fn charge(&self, amount: u64, now: Instant) -> Option<Instant> {
        let mut paid_at = lock(&self.paid_at);
        *paid_at = now.max(*paid_at) + self.cost(amount);
        (*paid_at > now + BURST).then(|| *paid_at - BURST)
    }

    /// Lets one through if the rate has room for all of it. A refusal costs nothing.
    pub fn admit(&self, now: Instant) -> bool {
        let has_room = *lock(&self.paid_at) + self.cost(1) <= now + BURST;
        if has_room {
            self.charge(1, now);
        }
        has_room
    }
}

/// A share of one processor, for work whose cost a sandbox and its owner can choose between them.
#[derive(Debug)]
pub struct TimeShare(tokio::sync::Mutex<Rate>);

impl TimeShare {
    pub fn new(microseconds_per_second: NonZeroU64) -> Self {
        Self(tokio::sync::Mutex::new(Rate::new(microseconds_per_second)))
    }

    /// Does `work` once all earlier work has been paid for.
    pub async fn spend<T>(&self, work: impl FnOnce() -> T) -> T {
        let rate = self.0.lock().await;
        if let Some(time) = rate.charge(0, Instant::now()) {
            tokio::time::sleep_until(time).await;
        }
        let start = Instant::now();
        let outcome = work();
        rate.charge(start.elapsed().as_micros().try_into().unwrap_or(u64::MAX), start);
        outcome
    }
}

/// One direction of all of a sandbox's traffic.
#[derive(Debug)]
pub struct TrafficCounter {
    total: AtomicU64,
    rate: Option<Rate>,
}

impl TrafficCounter {
    pub fn new(bytes_per_second: Option<NonZeroU64>) -> Self {
        Self { total: AtomicU64::new(0), rate: bytes_per_second.map(Rate::new) }
    }

    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    /// Counts bytes that passed long ago, and so cost nothing under the rate.
    pub fn carry_over(&self, bytes: u64) {
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// One direction of one flow.
#[derive(Debug)]
pub struct Meter {
    lane: Arc<TrafficCounter>,
    total: AtomicU64,
}

impl Meter {
    pub fn new(lane: &Arc<TrafficCounter>) -> Self {
        Self { lane: Arc::clone(lane), total: AtomicU64::new(0) }
    }

    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    /// Counts bytes that have passed, and gives the time before which no more should.
    pub fn count(&self, bytes: usize) -> Option<Instant> {
        let bytes = bytes as u64;
        self.total.fetch_add(bytes, Ordering::Relaxed);
        self.lane.total.fetch_add(bytes, Ordering::Relaxed);
        self.lane.rate.as_ref()?.charge(bytes, Instant::now())
    }

    /// Counts bytes that have passed, and waits until more may.
    pub async fn pass(&self, bytes: usize) {
        if let Some(time) = self.count(bytes) {
            tokio::time::sleep_until(time).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hundred_a_second() -> (Rate, Instant) {
        (Rate::new(NonZeroU64::new(100).unwrap()), Instant::now())
    }

    #[test]
    fn what_passes_beyond_a_burst_is_waited_for() {
        let (rate, start) = hundred_a_second();
        assert_eq!(rate.charge(100, start), None);
        assert_eq!(rate.charge(250, start), Some(start + Duration::from_millis(2500)));
    }

    #[test]
    fn idling_saves_one_burst_and_refusals_cost_nothing() {
        let (rate, start) = hundred_a_second();
        let admitted = |after| (0..1000).filter(|_| rate.admit(start + Duration::from_millis(after))).count();
        assert_eq!([0, 500, 60_000].map(admitted), [100, 50, 100]);
    }

    #[test]
    fn room_for_part_of_one_admits_none() {
        let (rate, start) = hundred_a_second();
        let admitted = |after| (0..1000).filter(|_| rate.admit(start + Duration::from_millis(after))).count();
        assert_eq!([0, 1, 9, 10].map(admitted), [100, 0, 0, 1]);
    }
}

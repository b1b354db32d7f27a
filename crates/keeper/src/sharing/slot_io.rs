//! One slot's use of one device, and the throttles that follow from it.

use std::time::Instant;

use crate::cgroup::{IoAmounts, IoThrottles};
use crate::host::MIB;

/// One for each pool.
pub const DISKS: usize = 2;

/// In ranking users, a request costs as much as this many bytes.
const REQUEST_BYTES: u64 = 64 * 1024;
/// Less than this is no flood, and is never throttled.
const FLOORS: IoAmounts = [MIB, MIB, 50, 50];

#[derive(Default)]
pub struct SlotIo {
    /// Only while the device is watched.
    pub totals: Option<(IoAmounts, Instant)>,
    rates: IoAmounts,
    pub throttles: IoThrottles,
}

impl SlotIo {
    /// Gives the cost of what it has done each second since the last call.
    pub fn observe(&mut self, totals: IoAmounts) -> u64 {
        let (before, at) = self.totals.replace((totals, Instant::now())).unwrap_or((totals, Instant::now()));
        self.rates =
            std::array::from_fn(|kind| totals[kind].saturating_sub(before[kind]) * 1000 / elapsed_ms(at));
        let [read, written, reads, writes] = self.rates;
        cost(read + written, reads + writes)
    }

    /// Its part of a project that may do `allowed`, and does `used`.
    pub fn tightened(&self, allowed: u64, used: u64) -> IoThrottles {
        std::array::from_fn(|kind| {
            let rate = self.rates[kind];
            let part = u128::from(rate) * u128::from(allowed) / u128::from(used.max(1));
            // One odd reading must not stall it.
            let part = u64::try_from(part).unwrap_or(u64::MAX).max(rate / 2).max(FLOORS[kind]);
            let earlier = self.throttles[kind];
            if rate < FLOORS[kind] { earlier } else { Some(part.min(earlier.unwrap_or(u64::MAX))) }
        })
    }

    pub fn eased(&self) -> IoThrottles {
        std::array::from_fn(|kind| {
            let binding = self.throttles[kind].filter(|throttle| self.rates[kind] >= throttle / 2);
            binding.map(|throttle| throttle + throttle / 8)
        })
    }
}

pub fn cost(bytes: u64, requests: u64) -> u64 {
    bytes + requests * REQUEST_BYTES
}

pub fn elapsed_ms(since: Instant) -> u64 {
    since.elapsed().as_millis().try_into().unwrap_or(u64::MAX).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_falls_on_what_floods_and_goes_once_it_no_longer_binds() {
        let mut io = SlotIo { rates: [4096, 100 * MIB, 1, 100], ..SlotIo::default() };
        io.throttles = io.tightened(8, 10);
        assert_eq!(io.throttles, [None, Some(80 * MIB), None, Some(80)]);
        assert_eq!(io.eased(), [None, Some(90 * MIB), None, Some(90)]);
        io.rates = IoAmounts::default();
        assert_eq!(io.eased(), IoThrottles::default());
    }
}

//! Leaps in time and their grace, in seconds.
//!
//! A wrong clock, a restored backup and a long pause look alike: far more time has passed than the server saw.
//! Expiry then goes on as if that time had not passed, until the server has run for [`GRACE`]. Each leap has a
//! grace of its own. So no leap shortens another's, and a server that is off every night still expires things.

use forkyard_store::{ClockRecord, Leap};

/// The longest gap that is not a leap.
pub const MAX_GAP: i64 = 6 * 60 * 60;
pub const GRACE: u64 = 72 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockChange {
    /// With `wrong_since`, the clock had gone back to that time, and has now been put right.
    Forward { length: i64, wrong_since: Option<i64> },
    /// It is a correction if it only takes back leaps forward.
    Back { length: i64, is_correction: bool },
}

/// How far the time for expiry is behind `now`, counting a leap that has yet to be observed.
pub fn lag(record: &ClockRecord, now: i64) -> u64 {
    let unobserved = Some(now - record.seen_at).filter(|gap| *gap > MAX_GAP);
    record.leaps.iter().map(|leap| leap.length.max(0)).chain(unobserved).sum::<i64>().cast_unsigned()
}

/// How long the server must still run before expiry follows the clock again.
pub fn grace_left(record: &ClockRecord) -> Option<u64> {
    record.leaps.iter().filter(|leap| leap.length > 0).map(|leap| leap.grace_left).max()
}

/// Notes the time, and that the server has run for `ran` since it last did.
pub fn observe(record: &mut ClockRecord, now: i64, ran: u64) -> Option<ClockChange> {
    let leaps = &mut record.leaps;
    leaps.retain_mut(|leap| {
        leap.grace_left = leap.grace_left.saturating_sub(ran);
        leap.grace_left > 0
    });
    let gap = now - std::mem::replace(&mut record.seen_at, now);
    let leap = |length| Leap { landed_at: now, length, grace_left: GRACE };
    if gap > MAX_GAP {
        let wrong_since = leaps.iter().filter(|leap| leap.length < 0).map(|leap| leap.landed_at).min();
        leaps.push(leap(gap));
        return Some(ClockChange::Forward { length: gap, wrong_since });
    }
    if gap >= -MAX_GAP {
        return None;
    }
    let mut unexplained = -gap;
    for forward in leaps.iter_mut().rev().filter(|leap| leap.length > 0) {
        let undone = forward.length.min(unexplained);
        forward.length -= undone;
        unexplained -= undone;
        // What is left is the time for which the server was really off.
        if forward.length <= MAX_GAP {
            forward.length = 0;
        }
    }
    leaps.retain(|leap| leap.length != 0);
    leaps.push(leap(gap));
    Some(ClockChange::Back { length: -gap, is_correction: unexplained <= MAX_GAP })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const DAY: i64 = 24 * 60 * 60;
    const START: i64 = 20_000 * DAY;

    fn record() -> ClockRecord {
        ClockRecord { seen_at: START, ..ClockRecord::default() }
    }

    fn run(record: &mut ClockRecord, hours: u64) {
        for _ in 0..hours {
            assert_eq!(observe(record, record.seen_at + 3600, 3600), None);
        }
    }

    #[test]
    fn each_leap_waits_out_its_own_grace() {
        let (mut record, year) = (record(), 365 * DAY);
        assert_eq!(lag(&record, START + year), year.cast_unsigned());
        observe(&mut record, START + year, 0);
        run(&mut record, 71);
        let later = record.seen_at + DAY;
        observe(&mut record, later, 0);
        assert_eq!(lag(&record, later), (year + DAY).cast_unsigned());
        run(&mut record, 1);
        assert_eq!(lag(&record, record.seen_at), DAY.cast_unsigned());
        run(&mut record, 71);
        assert_eq!((lag(&record, record.seen_at), grace_left(&record)), (0, None));
    }

    #[test]
    fn a_clock_that_is_put_right_ends_the_grace_and_one_that_goes_further_back_is_no_correction() {
        for (landing, is_correction) in [(START + 60, true), (START - DAY, false)] {
            let mut record = record();
            observe(&mut record, START + 365 * DAY, 0);
            let length = record.seen_at - landing;
            assert_eq!(observe(&mut record, landing, 0), Some(ClockChange::Back { length, is_correction }));
            assert_eq!(lag(&record, landing), 0);
        }
    }

    #[test]
    fn within_the_grace_no_series_of_leaps_hastens_expiry() {
        for seed in 0..500 {
            let (mut random, mut record) = (StdRng::seed_from_u64(seed), record());
            let mut leaps = 0;
            for hours in 1..72 {
                let days = if random.random_bool(0.2) { random.random_range(-200..400) } else { 0 };
                leaps += i64::from(days != 0);
                let now = record.seen_at + 3600 + days * DAY;
                observe(&mut record, now, 3600);
                let for_expiry = now - lag(&record, now).cast_signed();
                assert!(for_expiry <= START + hours * 3600 + leaps * MAX_GAP, "seed {seed}");
            }
        }
    }
}

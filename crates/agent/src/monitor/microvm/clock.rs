//! The speed of the host's time-stamp counter, which an emulated machine reads as its own.
//!
//! Left to measure it against emulated timers, the guest's kernel hangs or gets it wrong.

use std::time::{Duration, Instant};
use std::{io, thread};

use forkyard_linux::cycles;

/// Long enough for a few parts in a million.
const INTERVAL: Duration = Duration::from_millis(40);
const ATTEMPTS: usize = 100;

pub fn counter_kilohertz() -> io::Result<u128> {
    let (start, first) = reading()?;
    thread::sleep(INTERVAL);
    let (end, last) = reading()?;
    Ok(u128::from(last.saturating_sub(first)) * 1_000_000 / (end - start).as_nanos())
}

/// The clock and the counter at one moment: the attempt that was least interrupted.
fn reading() -> io::Result<(Instant, u64)> {
    let attempt = |_| {
        let (before, now, after) = (cycles::count()?, Instant::now(), cycles::count()?);
        Some((after.checked_sub(before)?, now, before))
    };
    let best = (0..ATTEMPTS).filter_map(attempt).min();
    best.map(|(_, now, count)| (now, count)).ok_or_else(|| io::Error::other("the host is not x86-64"))
}

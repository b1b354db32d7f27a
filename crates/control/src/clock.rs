//! The time, in milliseconds since the Unix epoch.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

pub fn now() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}

/// A creation time that no other record shares, because the `v1` lists page by time alone.
pub fn unique() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = now();
    let next = |last: u64| now.max(last + 1);
    next(LAST.update(Ordering::Relaxed, Ordering::Relaxed, next))
}

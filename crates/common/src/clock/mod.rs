//! The time, in milliseconds since the Unix epoch.
//!
//! Records are stamped with [`now`]. What is deleted for its age is judged by [`for_expiry`], which does not
//! follow a [leap](timeline) until its grace has ended. A process has one clock, so this state is the process's.

pub mod timeline;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use forkyard_store::ClockRecord;
use http::HeaderMap;
use http::header::RETRY_AFTER;
use rustix::time::{ClockId, clock_gettime};

use crate::locks::lock;

/// The least change of the clock, in seconds, that is taken for a step rather than for drift.
const LEAST_STEP: u32 = 60;

/// Absent until the records have been read.
static OBSERVED: Mutex<Option<ClockRecord>> = Mutex::new(None);

pub fn now() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}

/// The time by which things expire. It is never later than [`now`].
pub fn for_expiry() -> u64 {
    let now = now();
    let lag = lock(&OBSERVED).as_ref().map_or(0, |observed| timeline::lag(observed, seconds(now)));
    now.saturating_sub(lag.saturating_mul(1000))
}

/// A creation time that no other record shares, because the `v1` lists page by time alone.
pub fn unique() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = now();
    // After a step back it follows the clock, rather than stay in the future.
    let next = |last: u64| if last > now + u64::from(LEAST_STEP) * 1000 { now } else { now.max(last + 1) };
    next(LAST.update(Ordering::Relaxed, Ordering::Relaxed, next))
}

pub fn seconds(time: u64) -> i64 {
    (time / 1000).cast_signed()
}

pub fn observed() -> ClockRecord {
    lock(&OBSERVED).clone().unwrap_or_default()
}

pub fn set_observed(record: ClockRecord) {
    *lock(&OBSERVED) = Some(record);
}

/// When the host booted, in seconds. It changes only when the clock is set.
pub fn boot_time() -> i64 {
    seconds(now()) - clock_gettime(ClockId::Boottime).tv_sec
}

/// By how many seconds the clock has been set since the sessions' deadlines were last moved with it.
pub fn pending_step() -> Option<i64> {
    let step = boot_time() - lock(&OBSERVED).as_ref()?.boot.as_ref()?.1;
    (step.abs() >= LEAST_STEP.into()).then_some(step)
}

/// How long a response asks its caller to wait, in seconds or until a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    text.parse().map(Duration::from_secs).ok().or_else(|| httpdate::parse_http_date(text).ok().map(until))
}

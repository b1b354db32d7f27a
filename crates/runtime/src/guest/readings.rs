//! The latest reading of a session's gauges, which its commands share.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use forkyard_common::lock;
use forkyard_store::Reading;

#[derive(Debug, Default)]
pub struct Readings {
    /// With the time at which it was begun. Locked while the next is taken.
    last: tokio::sync::Mutex<Option<(Instant, Option<Reading>)>>,
    known: Mutex<Option<Reading>>,
}

impl Readings {
    /// Gives a reading that was begun at most `max_age` before this call, and runs `take` only if there is none.
    /// So a session asks the keeper for one at a time, however many commands it runs.
    pub async fn recent(
        &self,
        max_age: Duration,
        take: impl Future<Output = Option<Reading>>,
    ) -> Option<Reading> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if last.is_none_or(|(begun, _)| begun + max_age < asked) {
            *last = Some((Instant::now(), take.await));
        }
        last.and_then(|(_, reading)| reading).inspect(|reading| *lock(&self.known) = Some(*reading))
    }

    /// The last that succeeded, for those who cannot wait.
    pub fn known(&self) -> Option<Reading> {
        *lock(&self.known)
    }
}

//! When a failed request is made again.

use std::time::Duration;

use crate::Error;

const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A registry that asks for a longer wait has its answer passed on to the caller.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Waits that double, for the failures since the last progress.
#[derive(Debug)]
pub struct RetrySchedule {
    failures: u32,
    max_retries: u32,
}

impl RetrySchedule {
    /// For a manifest, where a mistaken address should not keep its caller long.
    pub fn short() -> Self {
        Self { failures: 0, max_retries: 3 }
    }

    /// For a layer, where giving up loses all that has been downloaded.
    pub fn long() -> Self {
        Self { failures: 0, max_retries: 5 }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Waits until the next attempt is due, or gives the error back if there is to be none.
    pub async fn wait_after(&mut self, error: Error) -> Result<(), Error> {
        let wait = error.retry_after().unwrap_or_default().max(FIRST_WAIT * (1 << self.failures));
        if !error.is_transient() || self.failures == self.max_retries || wait > MAX_WAIT {
            return Err(error);
        }
        self.failures += 1;
        tokio::time::sleep(wait).await;
        Ok(())
    }
}

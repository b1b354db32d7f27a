//! Doing something again and again.

use std::convert::Infallible;
use std::time::Duration;

use crate::error::{Result, log_failure};

/// Logs each failure, and carries on.
pub async fn every<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) -> Infallible {
    loop {
        log_failure(work().await);
        tokio::time::sleep(pause).await;
    }
}

/// Asks until there is an answer: at once, and then less and less often.
pub async fn poll<T, F: Future<Output = Result<Option<T>>>>(ask: impl Fn() -> F) -> Result<T> {
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(pause).await;
        pause = Duration::from_millis(200).min(pause * 3 / 2);
    }
}

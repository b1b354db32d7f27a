//! The signals that would end this process, caught so that they can be passed on or cleaned up after.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;

use crate::os::signals::SignalStreams;
use crate::reporter::notice;

// Signals go by the numbers that the API takes, on any system.
pub const INTERRUPT: u8 = 2;
pub const KILL: u8 = 9;
pub const BROKEN_PIPE: u8 = 13;
/// How long a start may go on after a signal.
const START_GRACE: Duration = Duration::from_secs(5);
/// Signals do not cut cleaning up short for this long, since people and supervisors send several.
const CLEAN_UP_GRACE: Duration = Duration::from_secs(5);

pub struct Signals {
    streams: SignalStreams,
    held: Option<u8>,
}

impl Signals {
    pub fn catch() -> anyhow::Result<Self> {
        Ok(Self { streams: SignalStreams::catch().context("could not catch signals")?, held: None })
    }

    /// Waits for something to start. A signal meanwhile is held for it, unless the server is too slow.
    pub async fn hold_during<T>(
        &mut self,
        start: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let mut start = pin!(start);
        self.held = tokio::select! {
            started = &mut start => return started,
            signal = self.next() => Some(signal),
        };
        let started = tokio::time::timeout(START_GRACE, start).await;
        started.ok().context("interrupted before the server answered; the command may have started")?
    }

    pub async fn next(&mut self) -> u8 {
        if let Some(signal) = self.held.take() {
            return signal;
        }
        poll_fn(|context| self.streams.poll_next(context)).await
    }
}

/// Sees a step of cleaning up through, unless it drags on and the user has had enough.
pub async fn finish_cleanup<T>(
    step: impl Future<Output = anyhow::Result<T>>,
    signals: &mut Signals,
) -> anyhow::Result<T> {
    let given_up = async {
        let _ = tokio::time::timeout(CLEAN_UP_GRACE, async {
            loop {
                signals.next().await;
            }
        })
        .await;
        notice("note", "waiting to remove the sandbox; Ctrl-C leaves it");
        signals.next().await
    };
    tokio::select! {
        outcome = step => outcome,
        _ = given_up => anyhow::bail!("interrupted"),
    }
}

/// The status that a shell reports for a death by this signal.
pub fn status_after(signal: u8) -> u8 {
    128 + signal
}

//! The signals that would end this process, caught so that they can be passed on or cleaned up after.

use std::fs;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::reporter::notice;

pub const INTERRUPT: u8 = 2;
pub const KILL: u8 = 9;
pub const BROKEN_PIPE: u8 = 13;
/// SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2 and SIGTERM, by the numbers that the API takes.
const CAUGHT: [u8; 6] = [1, INTERRUPT, 3, 10, 12, 15];
/// How long a start may go on after a signal.
const START_GRACE: Duration = Duration::from_secs(5);
/// Signals do not cut cleaning up short for this long, since people and supervisors send several.
const CLEAN_UP_GRACE: Duration = Duration::from_secs(5);

pub struct Signals {
    streams: Vec<(u8, Signal)>,
    held: Option<u8>,
}

impl Signals {
    /// A signal that is ignored, as under `nohup`, stays so.
    pub fn catch() -> anyhow::Result<Self> {
        let ignored = ignored().unwrap_or(0);
        let heeded = CAUGHT.into_iter().filter(|number| ignored & (1 << (number - 1)) == 0);
        let caught =
            heeded.map(|number| signal(SignalKind::from_raw(number.into())).map(|signal| (number, signal)));
        Ok(Self { streams: caught.collect::<Result<_, _>>().context("could not catch signals")?, held: None })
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
        poll_fn(|context| {
            let arrived =
                |(number, signal): &mut (u8, Signal)| signal.poll_recv(context).is_ready().then_some(*number);
            self.streams.iter_mut().find_map(arrived).map_or(Poll::Pending, Poll::Ready)
        })
        .await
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

/// A mask whose lowest bit is signal 1.
fn ignored() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}

//! The signals that would end this process, caught so that they can be passed on or cleaned up after.

use std::fs;
use std::future::poll_fn;
use std::task::Poll;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub const INTERRUPT: u8 = 2;
pub const KILL: u8 = 9;
pub const BROKEN_PIPE: u8 = 13;
/// SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2 and SIGTERM, by the numbers that the API takes.
const CAUGHT: [u8; 6] = [1, INTERRUPT, 3, 10, 12, 15];

pub struct Signals(Vec<(u8, Signal)>);

impl Signals {
    /// A signal that is ignored, as under `nohup`, stays so.
    pub fn catch() -> anyhow::Result<Self> {
        let ignored = ignored().unwrap_or(0);
        let heeded = CAUGHT.into_iter().filter(|number| ignored & (1 << (number - 1)) == 0);
        let caught =
            heeded.map(|number| signal(SignalKind::from_raw(number.into())).map(|signal| (number, signal)));
        caught.collect::<Result<_, _>>().map(Self).context("could not catch signals")
    }

    pub async fn next(&mut self) -> u8 {
        poll_fn(|context| {
            let arrived =
                |(number, signal): &mut (u8, Signal)| signal.poll_recv(context).is_ready().then_some(*number);
            self.0.iter_mut().find_map(arrived).map_or(Poll::Pending, Poll::Ready)
        })
        .await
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

//! Reading the host's gauges for a command, so that its failure can be explained later.
//!
//! A reading costs a request to the keeper, so a command that succeeds quickly gets none.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use forkyard_protocol::keeper::Load;
use forkyard_protocol::log::End;
use forkyard_store::{CommandRecord, Ending, Evidence, Reading};
use forkyard_wire::EndReason;
use tokio::time::{sleep, timeout};

use crate::error::log_failure;
use crate::keeper::volume;
use crate::live::Live;
use crate::locks::lock;
use crate::{Control, clock};

/// How long a command runs before its first reading. Each later one comes at twice the age of the last.
const FIRST_READING: Duration = Duration::from_millis(500);
/// The longest that a busy keeper can hold up the news of a failure.
const PATIENCE: Duration = Duration::from_secs(5);

/// What is known when a command is about to start, at no cost.
pub(super) fn at_start(live: &Live) -> Evidence {
    let before = live.readings.known();
    let follows_another =
        live.last_command_end.load(Ordering::Relaxed) > before.map_or(0, |reading| reading.at);
    Evidence { before, follows_another, ..Evidence::default() }
}

/// Completes a command's evidence before its caller hears of a failure, and can clean up after it.
/// `end` is absent if the agent went away first.
pub(super) async fn at_end(
    control: &Control,
    live: &Live,
    command: &mut CommandRecord,
    ending: Ending,
    end: Option<End>,
) {
    let (now, evidence) = (clock::now(), &mut command.evidence);
    evidence.overlapped = live.last_command_end.fetch_max(now, Ordering::Relaxed) > command.started_at
        || lock(&live.commands).len() > 1;
    evidence.ended_at = Some(now);
    evidence.memory_kills = end.map(|end| end.memory_kills);
    evidence.refused_forks = end.and_then(|end| end.refused_forks);
    if end.is_some_and(|end| ending.exit_code != 0 || end.memory_kills > 0) {
        let storage = timeout(PATIENCE, control.storage.room(&live.project));
        let (reading, storage) = tokio::join!(control.take_reading(live), storage);
        (evidence.at_failure, evidence.storage) = (reading, storage.ok());
    } else if ending.reason == EndReason::Memory {
        // The jail is gone, but its groups stay until the slot is halted.
        let gauges = timeout(PATIENCE, control.keeper.gauge(live.slot, volume(&live.id))).await;
        evidence.at_failure =
            gauges.ok().and_then(Result::ok).map(|(load, disk)| Reading { at: now, load, disk });
    }
}

impl Control {
    /// Gives nothing once the session has begun to stop.
    pub(crate) async fn take_reading(&self, live: &Live) -> Option<Reading> {
        live.readings.recent(Duration::ZERO, self.read_gauges(live)).await
    }

    async fn read_gauges(&self, live: &Live) -> Option<Reading> {
        let gauges = timeout(PATIENCE, self.keeper.gauge(live.slot, volume(&live.id))).await.ok()?;
        let (load, disk) = live.is_running().then(|| log_failure(gauges))??;
        let load = Load { cpu_ms: load.cpu_ms.saturating_sub(live.idle_cpu_ms), ..load };
        Some(Reading { at: clock::now(), load, disk })
    }

    pub(super) async fn keep_reading(&self, live: &Live, readings: &mut Vec<Reading>) -> Infallible {
        let mut age = Duration::ZERO;
        loop {
            let pause = age.max(FIRST_READING);
            sleep(pause).await;
            age += pause;
            readings.extend(live.readings.recent(pause / 4, self.read_gauges(live)).await);
        }
    }
}

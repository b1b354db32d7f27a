//! Reading the host's gauges for a command, so that its failure can be explained later.
//!
//! A reading costs a request to the keeper, so a command that succeeds quickly gets none.

use std::sync::atomic::Ordering;

use forkyard_common::{clock, lock};
use forkyard_model::EndReason;
use forkyard_protocol::log::End;
use forkyard_runtime::{GAUGE_TIMEOUT, GaugeReader, Guest};
use forkyard_storage::StorageShares;
use forkyard_store::{CommandRecord, Ending, Evidence};
use tokio::time::timeout;

/// What is known when a command is about to start, at no cost.
pub(super) fn evidence_at_start(guest: &Guest) -> Evidence {
    let before = guest.readings.known();
    let follows_another =
        guest.commands.last_end.load(Ordering::Relaxed) > before.map_or(0, |reading| reading.at);
    Evidence { before, follows_another, ..Evidence::default() }
}

/// Completes a command's evidence before its caller hears of a failure, and can clean up after it.
/// `end` is absent if the agent went away first.
pub(super) async fn evidence_at_end(
    gauges: &GaugeReader,
    shares: &StorageShares,
    guest: &Guest,
    command: &mut CommandRecord,
    ending: Ending,
    end: Option<End>,
) {
    let (now, evidence) = (clock::now(), &mut command.evidence);
    evidence.overlapped = guest.commands.last_end.fetch_max(now, Ordering::Relaxed) > command.started_at
        || lock(&guest.commands.handles).len() > 1;
    evidence.ended_at = Some(now);
    evidence.memory_kills = end.map(|end| end.memory_kills);
    evidence.refused_forks = end.and_then(|end| end.refused_forks);
    if end.is_some_and(|end| ending.exit_code != 0 || end.memory_kills > 0) {
        let storage = timeout(GAUGE_TIMEOUT, shares.room(&guest.project));
        let (reading, storage) = tokio::join!(gauges.take_reading(guest), storage);
        (evidence.at_failure, evidence.storage) = (reading, storage.ok());
    } else if ending.reason == EndReason::Memory {
        evidence.at_failure = gauges.read_after_death(guest, now).await;
    }
}

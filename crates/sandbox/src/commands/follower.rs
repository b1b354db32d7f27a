//! The task that copies one command's log to its spool file and records its end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use derive_new::new;
use forkyard_common::{During, Result, WithEvents, lock, log_failure};
use forkyard_protocol::log::End;
use forkyard_runtime::{
    AgentError, CommandHandle, CommandLog, CommandProgress, GaugeReader, Guest, Guests, Metrics, Spool,
    cut_short, repair_spool, reported,
};
use forkyard_storage::{OutputDirectory, StorageShares};
use forkyard_store::{Batch, CommandRecord, Durability, OutputCut, Reading, Sealer, Store};
use tokio::sync::watch;

use super::evidence::evidence_at_end;

/// At least this much of every command's log is kept even past the session's limit, so that a sandbox that
/// has hit the limit can still be looked into.
const ALWAYS_KEPT_BYTES: u64 = 64 * 1024;
const SILENCE: Duration = Duration::from_secs(1);

struct Follower {
    followers: Arc<Followers>,
    guest: Arc<Guest>,
    record: CommandRecord,
    spool: Spool,
    stored: u64,
    progress: watch::Sender<CommandProgress>,
}

/// Starts a follower for each command.
#[derive(Debug, new)]
pub struct Followers {
    store: Store,
    sealer: Arc<Sealer>,
    metrics: Arc<Metrics>,
    shares: Arc<StorageShares>,
    guests: Arc<Guests>,
    gauges: Arc<GaugeReader>,
    output: Arc<OutputDirectory>,
    output_limit: u64,
}

impl Followers {
    /// Picks up the commands that were running when the last server ended, or when the guest's memory was saved.
    pub async fn follow_unfinished(self: &Arc<Self>, guest: &Arc<Guest>) -> Result<()> {
        for record in self.store.unfinished_commands(&guest.id).await? {
            let repaired = repair_spool(&self.output.spool_path(&guest.id, &record.id)).await;
            // Without its offset the log cannot be followed, and the command is recorded as lost.
            let stored = log_failure(repaired.during("repair a spool file")).unwrap_or(0);
            let args = self.sealer.unseal(&record.id, &record.args)?;
            self.follow(guest, record, args, stored);
        }
        let of_services = guest.commands.service_runs().iter().map(CommandHandle::stored).sum();
        guest.commands.service_output_bytes.store(of_services, Ordering::Relaxed);
        guest
            .commands
            .output_bytes
            .store(self.output.size(&guest.id).await?.saturating_sub(of_services), Ordering::Relaxed);
        Ok(())
    }

    /// Starts a follower at the offset `stored`.
    pub fn follow(
        self: &Arc<Self>,
        guest: &Arc<Guest>,
        record: CommandRecord,
        args: Vec<String>,
        stored: u64,
    ) -> CommandHandle {
        let path = self.output.spool_path(&guest.id, &record.id);
        let (progress, receiver) =
            watch::channel(CommandProgress { record: record.clone(), stored, latest: Bytes::new() });
        let charge = guest.commands.count(&args);
        let handle = CommandHandle::new(receiver, args, Arc::clone(&path));
        lock(&guest.commands.handles).insert(record.id.clone(), handle.clone());
        let (followers, spool) = (Arc::clone(self), Spool::new(path));
        guest.followers.spawn(
            Follower { followers, guest: Arc::clone(guest), record, spool, stored, progress }.run(charge),
        );
        handle
    }
}

impl Follower {
    async fn run(mut self, _charge: forkyard_share::BudgetCharge) {
        let (gauges, guest, mut readings) =
            (Arc::clone(&self.followers.gauges), Arc::clone(&self.guest), Vec::new());
        let copied = tokio::select! {
            copied = self.copy() => copied,
            never = gauges.keep_reading(&guest, &mut readings) => match never {},
        };
        self.conclude(copied.as_ref().ok().map(|(end, _)| *end), readings).await;
        // Until the end is on record, the agent and the session's table must both remember it.
        if self.publish().await {
            lock(&self.guest.commands.handles).remove(&self.record.id);
            copied.iter().for_each(|(_, log)| log.acknowledge());
        }
    }

    /// `end` is absent if the agent went away first.
    async fn conclude(&mut self, end: Option<End>, readings: Vec<Reading>) {
        let ending = match end {
            // A stop asks services to end first, which is no failure of theirs.
            Some(_) if self.record.service.is_some() && self.guest.stop.get().is_some() => {
                cut_short(&self.record, self.guest.stop.get().copied())
            }
            Some(end) => reported(end),
            None => {
                // Asked first: a stop that halts the slot meanwhile has given its reason by then.
                let cause = self.followers.guests.cause_of_death(self.guest.engine, self.guest.slot).await;
                cut_short(&self.record, Some(self.guest.stop.get().copied().unwrap_or(cause)))
            }
        };
        self.followers.metrics.command_ended(ending.reason);
        self.record.ending = Some(ending);
        self.record.evidence.readings = readings;
        evidence_at_end(
            &self.followers.gauges,
            &self.followers.shares,
            &self.guest,
            &mut self.record,
            ending,
            end,
        )
        .await;
    }

    async fn copy(&mut self) -> Result<(End, CommandLog), AgentError> {
        let mut log = CommandLog::open(&self.guest.agent, self.record.first_id(), self.stored).await?;
        // The first request may not have reached the agent before a restart, or before its memory was saved.
        if self.record.truncated {
            self.mute().await;
        }
        loop {
            let (frames, end) = self.next(&mut log).await?;
            if !frames.is_empty()
                && !self.record.truncated
                && let Err(cut) = self.keep(frames).await
            {
                (self.record.truncated, self.record.evidence.output_cut) = (true, Some(cut));
                self.mute().await;
                self.publish().await;
            }
            match end {
                Some(end) => return Ok((end, log)),
                // What is dropped is not acknowledged, so the spool's size stays a valid offset.
                None if self.record.truncated => {}
                None => log.acknowledge(),
            }
        }
    }

    /// It fails only if the command or the agent is gone, which the log will show.
    async fn mute(&self) {
        let mute = async {
            let _awake = self.guest.usage.next_chore().await;
            self.guest.agent.mute(self.record.first_id()).await
        };
        let _ = self.guest.agent.closed().run_until_cancelled(mute).await;
    }

    /// A command that falls silent holds none of the server's memory for its earlier output.
    async fn next(&self, log: &mut CommandLog) -> Result<(Bytes, Option<End>), AgentError> {
        if let Ok(arrived) = tokio::time::timeout(SILENCE, log.next()).await {
            return arrived;
        }
        log.shrink();
        self.progress.send_modify(|progress| progress.latest = Bytes::new());
        log.next().await
    }

    /// Spools frames unless the session's limit or the project's room forbids it.
    async fn keep(&mut self, frames: Bytes) -> Result<(), OutputCut> {
        let size = frames.len() as u64;
        let commands = &self.guest.commands;
        let written = if self.record.service.is_some() {
            &commands.service_output_bytes
        } else {
            &commands.output_bytes
        };
        let total = written.fetch_add(size, Ordering::Relaxed) + size;
        let has_room = async {
            tokio::select! {
                biased;
                has_room = self.followers.shares.has_output_room(&self.guest.project, size) => has_room,
                // A stop does not wait for room to be made.
                () = self.guest.agent.closed().cancelled() => false,
            }
        };
        if self.stored >= ALWAYS_KEPT_BYTES {
            if total > self.followers.output_limit {
                return Err(OutputCut::SessionLimit);
            }
            if !has_room.await {
                let is_past_quota = self.followers.shares.is_past_quota(&self.guest.project, size);
                return Err(if is_past_quota { OutputCut::ProjectQuota } else { OutputCut::HostDisk });
            }
        }
        let written = self.spool.write(self.stored, frames.clone()).await;
        log_failure(written.during("spool output")).ok_or(OutputCut::HostDisk)?;
        self.stored += size;
        self.followers.shares.add_output(&self.guest.project, &self.guest.id, size);
        self.progress.send_modify(|progress| (progress.stored, progress.latest) = (self.stored, frames));
        Ok(())
    }

    /// Records the command as it now stands and tells its readers. Says whether it was recorded.
    async fn publish(&mut self) -> bool {
        self.record.stored_bytes = self.stored;
        let Guest { project, sandbox_name, .. } = &*self.guest;
        let batch = Batch::new().put(&self.record).command_ended(project, sandbox_name, &self.record);
        let recorded = log_failure(
            self.followers.store.commit(batch, Durability::Process).await.during("record a command"),
        );
        self.progress.send_modify(|progress| progress.record = self.record.clone());
        recorded.is_some()
    }
}

//! The task that copies one command's log to its spool file and records its end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use forkyard_protocol::log::End;
use forkyard_store::{Act, Batch, CommandRecord, Durability, Found, OutputCut, Reading};
use tokio::sync::watch;

use super::ending::{cut_short, reported};
use super::evidence;
use super::handle::{CommandHandle, Progress};
use super::log::Log;
use super::spool::{self, Spool};
use crate::Control;
use crate::agent::Trouble;
use crate::error::{During, Result, log_failure};
use crate::events::Tell;
use crate::live::Live;
use crate::locks::lock;

/// At least this much of every command's log is kept even past the session's limit, so that a sandbox that
/// has hit the limit can still be looked into.
const ALWAYS_KEPT_BYTES: u64 = 64 * 1024;
const SILENCE: Duration = Duration::from_secs(1);

struct Follower {
    control: Arc<Control>,
    live: Arc<Live>,
    record: CommandRecord,
    spool: Spool,
    stored: u64,
    progress: watch::Sender<Progress>,
}

impl Control {
    /// Picks up the commands that were running when the last server ended.
    pub(crate) async fn follow_again(self: &Arc<Self>, live: &Arc<Live>) -> Result<()> {
        self.note(&live.id, Act::Restart(Found::Running)).await;
        for record in self.store.unfinished_commands(&live.id).await? {
            let repaired = spool::repair(&self.spool_path(&live.id, &record.id)).await;
            // Without its offset the log cannot be followed, and the command is recorded as lost.
            let stored = log_failure(repaired.during("repair a spool file")).unwrap_or(0);
            let args = self.sealer.unseal(&record.id, &record.args)?;
            self.follow(live, record, args, stored);
        }
        live.output_bytes.store(self.output_size(&live.id).await?, Ordering::Relaxed);
        Ok(())
    }

    /// Starts a follower at the offset `stored`.
    pub(super) fn follow(
        self: &Arc<Self>,
        live: &Arc<Live>,
        record: CommandRecord,
        args: Vec<String>,
        stored: u64,
    ) -> CommandHandle {
        let path = self.spool_path(&live.id, &record.id);
        let (progress, receiver) =
            watch::channel(Progress { record: record.clone(), stored, latest: Bytes::new() });
        let charge = live.count_command(&args);
        let handle = CommandHandle::new(receiver, args, Arc::clone(&path));
        lock(&live.commands).insert(record.id.clone(), handle.clone());
        let (control, spool) = (Arc::clone(self), Spool::new(path));
        live.followers
            .spawn(Follower { control, live: Arc::clone(live), record, spool, stored, progress }.run(charge));
        handle
    }
}

impl Follower {
    async fn run(mut self, _charge: forkyard_share::Charge) {
        let (control, live, mut readings) = (Arc::clone(&self.control), Arc::clone(&self.live), Vec::new());
        let copied = tokio::select! {
            copied = self.copy() => copied,
            never = control.keep_reading(&live, &mut readings) => match never {},
        };
        self.conclude(copied.as_ref().ok().map(|(end, _)| *end), readings).await;
        // Until the end is on record, the agent and the session's table must both remember it.
        if self.publish().await {
            lock(&self.live.commands).remove(&self.record.id);
            copied.iter().for_each(|(_, log)| log.acknowledge());
        }
    }

    /// `end` is absent if the agent went away first.
    async fn conclude(&mut self, end: Option<End>, readings: Vec<Reading>) {
        let ending = match end {
            Some(end) => reported(end),
            None => {
                // Asked first: a stop that halts the slot meanwhile has given its reason by then.
                let cause = self.control.cause_of_death(self.live.engine, self.live.slot).await;
                cut_short(&self.record, Some(self.live.stop.get().copied().unwrap_or(cause)))
            }
        };
        self.control.metrics.command_ended(ending.reason);
        self.record.ending = Some(ending);
        self.record.evidence.readings = readings;
        evidence::at_end(&self.control, &self.live, &mut self.record, ending, end).await;
    }

    async fn copy(&mut self) -> Result<(End, Log), Trouble> {
        let mut log = Log::open(&self.live.agent, &self.record.id, self.stored).await?;
        loop {
            let (frames, end) = self.next(&mut log).await?;
            if !frames.is_empty()
                && !self.record.truncated
                && let Err(cut) = self.keep(frames).await
            {
                (self.record.truncated, self.record.evidence.output_cut) = (true, Some(cut));
                // It fails only if the command or the agent is gone, which the log will show.
                let _ = self.live.agent.mute(&self.record.id).await;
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

    /// A command that falls silent holds none of the server's memory for its earlier output.
    async fn next(&self, log: &mut Log) -> Result<(Bytes, Option<End>), Trouble> {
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
        let total = self.live.output_bytes.fetch_add(size, Ordering::Relaxed) + size;
        let has_room = async {
            tokio::select! {
                biased;
                has_room = self.control.storage.has_output_room(&self.live.project, size) => has_room,
                // A stop does not wait for room to be made.
                () = self.live.agent.closed().cancelled() => false,
            }
        };
        if self.stored >= ALWAYS_KEPT_BYTES {
            if total > self.control.config.output_limit {
                return Err(OutputCut::SessionLimit);
            }
            if !has_room.await {
                let is_past_quota = self.control.storage.is_past_quota(&self.live.project, size);
                return Err(if is_past_quota { OutputCut::ProjectQuota } else { OutputCut::HostDisk });
            }
        }
        let written = self.spool.write(self.stored, frames.clone()).await;
        log_failure(written.during("spool output")).ok_or(OutputCut::HostDisk)?;
        self.stored += size;
        self.control.storage.add_output(&self.live.project, &self.live.id, size);
        self.progress.send_modify(|progress| (progress.stored, progress.latest) = (self.stored, frames));
        Ok(())
    }

    /// Records the command as it now stands and tells its readers. Says whether it was recorded.
    async fn publish(&mut self) -> bool {
        self.record.stored_bytes = self.stored;
        let Live { project, sandbox_name, .. } = &*self.live;
        let batch = Batch::new().put(&self.record).command_ended(project, sandbox_name, &self.record);
        let recorded = log_failure(
            self.control.store.commit(batch, Durability::Process).await.during("record a command"),
        );
        self.progress.send_modify(|progress| progress.record = self.record.clone());
        recorded.is_some()
    }
}

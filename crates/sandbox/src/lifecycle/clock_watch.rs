//! Watches the clock, and keeps the records in step with it when it is set or has [leapt](timeline).

use std::convert::Infallible;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_new::new;
use forkyard_common::clock;
use forkyard_common::clock::timeline::{self, ClockChange};
use forkyard_common::{During, Result, log_failure};
use forkyard_runtime::{Guests, ThisHost};
use forkyard_storage::{HostDisk, Snapshots};
use forkyard_store::{Batch, ClockRecord, Durability, SessionRecord, SnapshotRecord, Store};

use crate::locks::SandboxLocks;

const TICK: Duration = Duration::from_secs(1);
/// A restart loses at most this much of the grace that has been served, which only makes it longer.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Debug, new)]
pub struct ClockWatch {
    store: Store,
    host: Arc<ThisHost>,
    guests: Arc<Guests>,
    disk: Arc<HostDisk>,
    snapshots: Arc<Snapshots>,
    sandbox_locks: Arc<SandboxLocks>,
}

impl ClockWatch {
    /// Must come before anything is expired or stamped.
    pub async fn start(&self) -> Result<()> {
        let (store, epoch) = (&self.store, &self.host.epoch);
        let mut record = match store.clock().await? {
            Some(record) => record,
            None => {
                let seen_at = clock::seconds(store.last_activity().await?.unwrap_or_else(clock::now));
                ClockRecord { seen_at, ..ClockRecord::default() }
            }
        };
        record.boot = record.boot.filter(|(then, _)| then == epoch);
        clock::set_observed(record);
        if !self.observe(0).await {
            report_grace();
        }
        self.save().await;
        Ok(())
    }

    pub async fn run(&self) -> Infallible {
        let mut saved = Instant::now();
        loop {
            // The grace is counted in ticks, so neither the clock nor a paused machine can hasten it.
            tokio::time::sleep(TICK).await;
            if self.observe(TICK.as_secs()).await || saved.elapsed() >= SAVE_INTERVAL {
                self.save().await;
                saved = Instant::now();
            }
        }
    }

    /// If this fails, the next start finds the same leap again.
    async fn save(&self) {
        if self.disk.admit().await.is_ok() {
            log_failure(self.store.put(&clock::observed()).await.during("note the time"));
        }
    }

    /// Gives whether there was news.
    async fn observe(&self, ran: u64) -> bool {
        let mut record = clock::observed();
        let (now, step) = (clock::now(), clock::pending_step());
        let (last_seen, lag) =
            (record.seen_at.cast_unsigned() * 1000, timeline::lag(&record, record.seen_at));
        let boot_time =
            record.boot.as_ref().map_or_else(clock::boot_time, |(_, time)| time + step.unwrap_or(0));
        let change = timeline::observe(&mut record, clock::seconds(now), ran);
        let has_caught_up = change.is_none() && timeline::lag(&record, record.seen_at) < lag;
        if let Some(step) = step {
            log_failure(self.move_deadlines(step).await);
        }
        record.boot = Some((self.host.epoch.clone(), boot_time));
        clock::set_observed(record);

        match change {
            Some(ClockChange::Forward { length, wrong_since }) => {
                tracing::warn!("the time has leapt {} ahead since the server last saw it", span(length));
                if let Some(since) = wrong_since {
                    let until = last_seen + SAVE_INTERVAL.as_secs() * 1000;
                    log_failure(self.restamp_snapshots(since.cast_unsigned() * 1000..=until).await);
                }
            }
            Some(ClockChange::Back { length, is_correction }) => {
                tracing::warn!("the clock has gone back by {}", span(length));
                let starts = Batch::new().remove_starts_after(now);
                log_failure(self.store.commit(starts, Durability::Process).await.map_err(Into::into));
                if is_correction {
                    log_failure(self.restamp_snapshots(clock::now() + 1000..).await);
                }
            }
            None if has_caught_up => tracing::warn!("the grace after a leap in time has ended"),
            None => return step.is_some(),
        }
        report_grace();
        true
    }

    /// Setting the clock neither ends a session nor lets it run on.
    async fn move_deadlines(&self, step: i64) -> Result<()> {
        for session in self.store.unfinished_sessions(self.host.node()).await? {
            log_failure(self.move_deadline(&session, step).await);
        }
        Ok(())
    }

    async fn move_deadline(&self, session: &SessionRecord, step: i64) -> Result<()> {
        let mut locked = self.sandbox_locks.lock_by_name(&session.project, &session.sandbox_name).await?;
        let (now, started_at) = (clock::now(), locked.session.started_at);
        // One that has started since the step has its time already.
        if locked.session.id != session.id
            || locked.session.stop().is_some()
            || (step < 0 && started_at <= now)
        {
            return Ok(());
        }
        locked.session.started_at = started_at.saturating_add_signed(step * 1000).min(now);
        locked.sandbox.expires_at = Some(locked.session.deadline());
        if let Some(guest) = self.guests.get(&session.id) {
            guest.set_deadline(locked.session.deadline());
        }
        let moved = Batch::new().put(&locked.sandbox).put(&locked.session);
        Ok(self.store.commit(moved, Durability::Process).await?)
    }

    /// Restarts the lifetimes that were counted from a wrong time. Snapshots from the future are brought
    /// back in their order, since `keepLastSnapshots` would take them for newer than all that follow.
    async fn restamp_snapshots(&self, wrong: impl RangeBounds<u64>) -> Result<()> {
        let mut snapshots = self.store.kept_snapshots().await?;
        snapshots.retain(|snapshot| wrong.contains(&snapshot.last_used_at));
        snapshots.sort_by_key(|snapshot| snapshot.created_at);
        for SnapshotRecord { project, id, .. } in snapshots {
            let (mut snapshot, _lock) = self.snapshots.lock_one(&project, &id).await?;
            let now = clock::unique();
            (snapshot.last_used_at, snapshot.updated_at) = (now, now);
            snapshot.created_at = snapshot.created_at.min(now);
            self.store.put(&snapshot).await?;
        }
        Ok(())
    }
}

fn report_grace() {
    if let Some(left) = timeline::grace_left(&clock::observed()) {
        tracing::warn!(
            "expiry ignores a leap in time for a grace of {} more of running. If the clock is wrong, put it \
             right; otherwise use or hold the snapshots that you want to keep",
            span(left.cast_signed())
        );
    }
}

fn span(seconds: i64) -> String {
    match (seconds + 1800) / 3600 {
        ..2 => format!("{} minutes", seconds / 60),
        hours @ ..100 => format!("{hours} hours"),
        hours => format!("{} days", hours / 24),
    }
}

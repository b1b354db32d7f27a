//! Ending a session, with or without a snapshot.

use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{
    Act, Batch, Durability, Keep, Project, SandboxRecord, SessionRecord, SnapshotRecord, Stop, Stopped,
};
use forkyard_wire::{
    Code, CreationMethod, NetworkTransfer, SandboxStatus, SessionId, Snapshot, SnapshotId, SnapshotOrigin,
    SnapshotReply, StopReason, StopReply, check_expiration,
};

use super::Owned;
use crate::command::cut_short;
use crate::error::{During, Result, log_failure};
use crate::events::Tell;
use crate::fail_point::fail_point;
use crate::settings::{DEFAULT_SNAPSHOT_LIFETIME, snapshot_lifetime};
use crate::{Control, clock, view};

/// How long a stop waits for commands that are just being started.
const GATE_PATIENCE: Duration = Duration::from_secs(5);

impl Control {
    /// Stops a session. Repeating it gives the same answer.
    pub async fn stop(self: &Arc<Self>, project: Project, id: SessionId) -> Result<StopReply> {
        self.to_the_end(|control| async move {
            let mut owned = control.own_session(&project, &id).await?;
            control.stop_owned(&mut owned, StopReason::Requested, None).await?;
            let (sandbox, session) = owned.unlock();
            let snapshot = control.snapshot_made_by(&session).await?;
            Ok(StopReply {
                session: view::session(session),
                sandbox: control.config.sandbox(sandbox),
                snapshot,
            })
        })
        .await
    }

    /// Stops a running session and keeps its disk, whether or not the sandbox is persistent.
    ///
    /// The snapshot lives for `lifetime`, else for what the sandbox's settings say, else for `fallback`.
    pub async fn snapshot(
        self: &Arc<Self>,
        project: Project,
        id: SessionId,
        lifetime: Option<u64>,
        fallback: Option<u64>,
    ) -> Result<SnapshotReply> {
        check_expiration("expiration", lifetime)?;
        self.to_the_end(|control| async move {
            let (session, snapshot) = control.stop_and_keep(&project, &id, lifetime, fallback).await?;
            let snapshot = control.report_snapshot(control.snapshot_record(&project.id, &snapshot).await?);
            Ok(SnapshotReply { snapshot: snapshot.await?, session: Some(view::session(session)) })
        })
        .await
    }

    /// As [`Self::snapshot`], but it never waits for the snapshot to be safe.
    pub(crate) async fn stop_and_keep(
        self: &Arc<Self>,
        project: &Project,
        id: &SessionId,
        lifetime: Option<u64>,
        fallback: Option<u64>,
    ) -> Result<(SessionRecord, SnapshotId)> {
        let mut owned = self.own_session(project, id).await?;
        self.running(project, id).await?;
        let lifetime = lifetime.or(snapshot_lifetime(&owned.sandbox.settings)).or(fallback);
        let keep =
            Keep { method: CreationMethod::Manual, lifetime: lifetime.unwrap_or(DEFAULT_SNAPSHOT_LIFETIME) };
        self.stop_owned(&mut owned, StopReason::Snapshot, Some(keep)).await?;
        let (_, session) = owned.unlock();
        let snapshot = session.stopped.as_ref().and_then(|stopped| stopped.snapshot.clone());
        Ok((session, snapshot.ok_or_else(|| Code::SandboxStopped.because("The session's disk is gone."))?))
    }

    /// Stops every session of this node, and says how many that was.
    pub(crate) async fn stop_all(self: &Arc<Self>, why: Act) -> Result<usize> {
        let sessions = self.store.unfinished_sessions(self.node()).await?;
        for session in sessions.iter().filter(|session| session.stop.is_none()) {
            self.note(&session.id, why.clone()).await;
        }
        let stops = sessions.iter().map(|session| self.stop_if(session, |_| Some(StopReason::Requested)));
        let outcomes = futures_util::future::join_all(stops).await;
        self.idle().await;
        // A disk whose stop failed stays in the pool, and the next start-up tries again.
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        Ok(sessions.len())
    }

    /// Stops a session if `reason` finds one in its record as it then stands. Says whether it is over.
    pub(crate) async fn stop_if(
        self: &Arc<Self>,
        session: &SessionRecord,
        reason: impl FnOnce(&SessionRecord) -> Option<StopReason>,
    ) -> Result<bool> {
        let Some(mut owned) = self.own(session).await? else { return Ok(true) };
        let Some(reason) = reason(&owned.session) else { return Ok(false) };
        self.stop_owned(&mut owned, reason, None).await.map(|()| true)
    }

    pub(super) async fn stop_owned(
        self: &Arc<Self>,
        owned: &mut Owned,
        reason: StopReason,
        keep: Option<Keep>,
    ) -> Result<()> {
        if owned.session.stopped.is_none() {
            self.end_session(owned, reason, keep).await?;
            self.tidy_after(&owned.sandbox, &owned.session).await;
        }
        Ok(())
    }

    /// Removes the snapshots and the output that a session's end has made superfluous.
    pub(super) async fn tidy_after(self: &Arc<Self>, sandbox: &SandboxRecord, ended: &SessionRecord) {
        if ended.stopped.as_ref().is_some_and(|stopped| stopped.snapshot.is_some()) {
            log_failure(self.evict_snapshots(sandbox).await);
            log_failure(self.collect_transient(&sandbox.project, ended.source_snapshot.clone()).await);
        }
        log_failure(self.expire_output(&ended.id).await);
    }

    /// Brings a session to its end from any state. If a stop was begun before, its intent stands.
    pub(super) async fn end_session(
        self: &Arc<Self>,
        owned: &mut Owned,
        reason: StopReason,
        keep: Option<Keep>,
    ) -> Result<()> {
        if owned.session.stopped.is_some() {
            return Ok(());
        }
        let stop = match owned.session.stop {
            Some(stop) => stop,
            None => self.begin_stop(owned, reason, keep).await,
        };
        fail_point("stop-after-intent");
        if let Some(live) = self.live(&owned.session.id) {
            self.record_sample(&live).await;
        }
        let mut stopped = self.power_off(&owned.session).await?;
        fail_point("stop-after-halt");
        self.flush_drives(&owned.session).await?;
        let snapshot = match stop.keep {
            Some(keep) => self.keep_disk(&owned.session, keep, SnapshotOrigin::Stop).await?,
            None => None,
        };
        fail_point("stop-after-snapshot");
        stopped.snapshot = snapshot.as_ref().map(|snapshot| snapshot.id.clone());
        if let Err(error) = self.record_stop(owned, stopped, snapshot.as_ref()).await {
            if let Some(snapshot) = snapshot {
                self.remove_snapshot_volume(&snapshot.id).await;
            }
            return Err(error);
        }
        fail_point("stop-after-commit");
        self.metrics.session_stopped(stop.reason);
        if snapshot.is_none() {
            self.discard(&owned.session).await;
            return Ok(());
        }
        self.release_all_but_disk(&owned.session).await;
        // This takes as long as the disk has cached files. They are all in the snapshot, so nobody waits.
        let (control, session) = (Arc::clone(self), owned.session.id.clone());
        self.operations.spawn(async move { control.delete_disk(&session).await });
        Ok(())
    }

    async fn begin_stop(&self, owned: &mut Owned, reason: StopReason, keep: Option<Keep>) -> Stop {
        let Owned { sandbox, session, .. } = owned;
        let automatic = sandbox.settings.persistent.then(|| Keep {
            method: CreationMethod::Automatic,
            lifetime: snapshot_lifetime(&sandbox.settings).unwrap_or(DEFAULT_SNAPSHOT_LIFETIME),
        });
        let reason = match reason {
            StopReason::Exited => self.cause_of_death(session.engine, session.slot).await,
            asked => asked,
        };
        let stop = Stop { reason, requested_at: clock::now(), keep: keep.or(automatic) };
        session.stop = Some(stop);
        session.updated_at = stop.requested_at;
        sandbox.expires_at = None;
        sandbox.set_status(SandboxStatus::Stopping, stop.requested_at);
        // A database that cannot be written must not keep a sandbox running past its deadline.
        let intent = self.store.commit(Batch::new().put(sandbox).put(session), Durability::Process).await;
        log_failure(intent.during("record a stop's beginning"));
        stop
    }

    /// Kills the session's processes, closes its connections, and lets its commands record their ends.
    pub(super) async fn power_off(&self, session: &SessionRecord) -> Result<Stopped> {
        let live = self.live(&session.id);
        if let Some(live) = &live {
            live.stop.get_or_init(|| session.stop.map_or(StopReason::Requested, |stop| stop.reason));
            let _ = tokio::time::timeout(GATE_PATIENCE, live.gate.write()).await;
            // A guest that will not flush loses its own writes, and is stopped all the same.
            log_failure(self.flush(&session.id).await);
        }
        let usage = self.keeper.halt(session.slot).await?;
        let mut transfer = crate::egress::saved_transfer(self, session);
        if let Some(live) = &live {
            live.link.close().await;
            live.journal.close().await;
            let counted = live.link.transfer();
            transfer = NetworkTransfer { ingress: counted.ingress, egress: counted.egress };
            drop(live.gate.write().await);
            live.followers.close();
            live.followers.wait().await;
        }
        let cpu_ms = usage.cpu_ms.saturating_sub(session.idle_cpu_ms);
        Ok(Stopped { at: clock::now(), cpu_ms, transfer, snapshot: None })
    }

    pub(super) async fn record_stop(
        self: &Arc<Self>,
        owned: &mut Owned,
        stopped: Stopped,
        snapshot: Option<&SnapshotRecord>,
    ) -> Result<()> {
        let Owned { sandbox, session, .. } = owned;
        let mut batch = Batch::new().free_drives_of(&session.id);
        for mut command in self.store.unfinished_commands(&session.id).await? {
            command.ending = Some(cut_short(&command, session.stop.map(|stop| stop.reason)));
            batch = batch.put(&command).command_ended(&sandbox.project, &sandbox.name, &command);
        }
        sandbox.totals.cpu_ms += stopped.cpu_ms;
        sandbox.totals.ingress_bytes += stopped.transfer.ingress;
        sandbox.totals.egress_bytes += stopped.transfer.egress;
        sandbox.totals.duration_ms += stopped.at.saturating_sub(session.started_at);
        sandbox.set_status(SandboxStatus::Stopped, stopped.at);
        session.updated_at = stopped.at;
        session.stopped = Some(stopped);
        let mut durability = Durability::Process;
        if let Some(snapshot) = snapshot {
            if !session.superseded || snapshot.method == CreationMethod::Manual {
                (sandbox.machine, sandbox.current_snapshot) =
                    (snapshot.machine.clone(), Some(snapshot.id.clone()));
            }
            (batch, durability) =
                (batch.put(snapshot).snapshot_created(&sandbox.name, snapshot), Durability::Disk);
        }
        let output = (session.node.as_ref() == self.node()).then(|| self.output_layer(session));
        let layers =
            snapshot.map(|snapshot| self.snapshot_layer(snapshot)).into_iter().chain(output).collect();
        self.commit_with_layers(batch.put(sandbox).put(session).session_stopped(session), layers, durability)
            .await
    }

    async fn snapshot_made_by(&self, session: &SessionRecord) -> Result<Option<Snapshot>> {
        match session.stopped.as_ref().and_then(|stopped| stopped.snapshot.as_ref()) {
            Some(id) => {
                self.report_snapshot(self.snapshot_record(&session.project, id).await?).await.map(Some)
            }
            None => Ok(None),
        }
    }
}

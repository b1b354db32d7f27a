//! Ending a session, with or without a snapshot.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Result, WithEvents, clock, fail_point, log_failure};
use forkyard_model::{KeepDisk, ProjectId, SessionEvent, SnapshotOrigin, StopIntent, StopReason};
use forkyard_runtime::{Guests, Metrics, ThisHost, cut_short};
use forkyard_storage::{
    DriveMounts, OutputDirectory, SnapshotPlan, SnapshotVolumes, Snapshots, Snapshotter, VolumeStore,
};
use forkyard_store::{Batch, Durability, SandboxRecord, SessionRecord, SnapshotRecord, Store};

use super::teardown::{Notice, Teardown};
use crate::activity::ActivityMonitor;
use crate::locks::{LockedSandbox, SandboxLocks};
use crate::state::{advance, becomes_current, stop_intent};

#[derive(Debug, new)]
pub struct SessionEnder {
    store: Store,
    host: Arc<ThisHost>,
    metrics: Arc<Metrics>,
    volumes: Arc<dyn VolumeStore>,
    guests: Arc<Guests>,
    output: Arc<OutputDirectory>,
    snapshots: Arc<Snapshots>,
    snapshot_volumes: Arc<SnapshotVolumes>,
    snapshotter: Arc<Snapshotter>,
    drive_mounts: Arc<DriveMounts>,
    sandbox_locks: Arc<SandboxLocks>,
    activity: Arc<ActivityMonitor>,
    teardown: Arc<Teardown>,
}

impl SessionEnder {
    /// Takes a sandbox whose session either runs or has stopped. One that is between the two is seen out.
    pub async fn lock_settled(&self, project: &ProjectId, name: &str) -> Result<LockedSandbox> {
        let mut locked = self.sandbox_locks.lock_by_name(project, name).await?;
        if !self.guests.get(&locked.session.id).is_some_and(|guest| guest.is_running()) {
            self.stop_locked(&mut locked, StopReason::Exited, None).await?;
        }
        Ok(locked)
    }

    /// Stops a session if `reason` finds one in its record as it then stands. Says whether it is over.
    pub async fn stop_if(
        &self,
        session: &SessionRecord,
        reason: impl FnOnce(&SessionRecord) -> Option<StopReason>,
    ) -> Result<bool> {
        let Some(mut locked) = self.sandbox_locks.relock(session).await? else { return Ok(true) };
        let Some(reason) = reason(&locked.session) else { return Ok(false) };
        self.stop_locked(&mut locked, reason, None).await.map(|()| true)
    }

    pub async fn stop_locked(
        &self,
        locked: &mut LockedSandbox,
        reason: StopReason,
        keep: Option<KeepDisk>,
    ) -> Result<()> {
        if locked.session.stopped().is_none() {
            self.end_session(locked, reason, keep, Notice::Given).await?;
            self.tidy_after(&locked.sandbox, &locked.session).await;
        }
        Ok(())
    }

    /// Removes the snapshots and the output that a session's end has made superfluous.
    pub async fn tidy_after(&self, sandbox: &SandboxRecord, ended: &SessionRecord) {
        if ended.stopped().is_some_and(|stopped| stopped.snapshot.is_some()) {
            log_failure(self.snapshots.evict(sandbox).await);
            log_failure(
                self.snapshots.collect_transient(&sandbox.project, ended.source_snapshot.clone()).await,
            );
        }
        log_failure(self.output.expire(&ended.id).await);
    }

    /// Brings a session to its end from any state. If a stop was begun before, its intent stands.
    pub async fn end_session(
        &self,
        locked: &mut LockedSandbox,
        reason: StopReason,
        keep: Option<KeepDisk>,
        notice: Notice,
    ) -> Result<()> {
        if locked.session.stopped().is_some() {
            return Ok(());
        }
        let stop = match locked.session.stop() {
            Some(stop) => stop,
            None => self.begin_stop(locked, reason, keep).await?,
        };
        fail_point("stop-after-intent");
        if let Some(guest) = self.guests.get(&locked.session.id) {
            self.activity.record_sample(&guest).await;
        }
        let mut stopped = self.teardown.power_off(&locked.session, notice).await?;
        fail_point("stop-after-halt");
        self.drive_mounts.flush(&locked.session).await?;
        let snapshot = match stop.keep.filter(|_| locked.session.saved_as.is_none()) {
            Some(keep) => {
                self.snapshotter
                    .keep_disk(
                        &locked.sandbox,
                        &locked.session,
                        SnapshotPlan::new(keep, SnapshotOrigin::Stop),
                    )
                    .await?
            }
            None => None,
        };
        fail_point("stop-after-snapshot");
        stopped.snapshot =
            snapshot.as_ref().map(|snapshot| snapshot.id.clone()).or(locked.session.saved_as.clone());
        let is_kept = stopped.snapshot.is_some();
        if let Err(error) = self.record_stop(locked, SessionEvent::Halted(stopped), snapshot.as_ref()).await {
            if let Some(snapshot) = snapshot {
                self.snapshot_volumes.remove(&snapshot.id).await;
            }
            return Err(error);
        }
        fail_point("stop-after-commit");
        self.metrics.session_stopped(stop.reason);
        if !is_kept {
            self.teardown.discard(&locked.session).await;
            return Ok(());
        }
        self.teardown.release_all_but_disk(&locked.session).await;
        self.teardown.delete_disk_in_background(&locked.session);
        Ok(())
    }

    async fn begin_stop(
        &self,
        locked: &mut LockedSandbox,
        reason: StopReason,
        keep: Option<KeepDisk>,
    ) -> Result<StopIntent> {
        let LockedSandbox { sandbox, session, .. } = locked;
        let reason = match reason {
            StopReason::Exited => self.guests.cause_of_death(session.engine, session.slot).await,
            asked => asked,
        };
        let intent = stop_intent(&sandbox.settings, reason, keep, clock::now());
        let stopping = advance(sandbox, session, SessionEvent::StopRequested(intent))?;
        // A database that cannot be written must not keep a sandbox running past its deadline.
        log_failure(
            self.store.commit(stopping, Durability::Process).await.during("record a stop's beginning"),
        );
        Ok(intent)
    }

    /// Records that another node took a session along as it left.
    pub async fn record_loss(&self, locked: &mut LockedSandbox) -> Result<()> {
        self.record_stop(locked, SessionEvent::Lost { at: clock::now() }, None).await
    }

    /// The one commit that ends a session, with its commands and its snapshot.
    async fn record_stop(
        &self,
        locked: &mut LockedSandbox,
        event: SessionEvent,
        snapshot: Option<&SnapshotRecord>,
    ) -> Result<()> {
        let LockedSandbox { sandbox, session, .. } = locked;
        let commands = self.store.unfinished_commands(&session.id).await?;
        if let Some(snapshot) = snapshot.filter(|snapshot| becomes_current(session, snapshot.method)) {
            (sandbox.machine, sandbox.current_snapshot) =
                (snapshot.machine.clone(), Some(snapshot.id.clone()));
        }
        // Another node's output went with it.
        let has_output = session.node.as_ref() == self.host.node();
        let stopped = advance(sandbox, session, event)?;

        let (mut batch, mut durability) = (Batch::new(), Durability::Process);
        for mut command in commands {
            command.ending = Some(cut_short(&command, session.stop().map(|stop| stop.reason)));
            batch = batch.put(&command).command_ended(&sandbox.project, &sandbox.name, &command);
        }
        if let Some(snapshot) = snapshot {
            (batch, durability) =
                (batch.put(snapshot).snapshot_created(&sandbox.name, snapshot), Durability::Disk);
        }
        self.volumes.commit(batch.and(stopped), snapshot, has_output.then_some(&*session), durability).await
    }
}

//! Saving a guest's memory with its disk. After any failure the guest runs on, and nothing is left of the attempt.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_new::new;
use forkyard_common::{During, Error, Guard, Result, clock, fail_point, lock, log_failure};
use forkyard_model::{Code, KeepDisk, SessionEvent, SessionId, SnapshotOrigin, StopIntent, StopReason};
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::memory::{MemoryKey, MonitorRequest};
use forkyard_runtime::{
    CommandHandle, Guest, Guests, KeeperClient, MemoryStep, Metrics, MonitorClient, driver_of, volume,
};
use forkyard_storage::{SnapshotPlan, Snapshotter};
use forkyard_store::{Batch, ProjectRecord, SavedMemory, Sealer, SnapshotRecord, Store};
use tokio::sync::RwLockWriteGuard;

use super::carried::{CommandAttachment, CommandCarrier};
use super::fit::{SessionSize, require_saveable};
use super::in_time;
use super::loans::{MemoryLoan, MemoryLoans};
use crate::limits::SandboxLimits;
use crate::locks::{LockedSandbox, SandboxLocks};
use crate::state::advance;

/// How long it waits for commands that are just being started.
const GATE_TIMEOUT: Duration = Duration::from_secs(10);

/// A guest that runs again when this is dropped, or when the server dies.
struct StoppedGuest<'a> {
    monitor: MonitorClient,
    _gate: RwLockWriteGuard<'a, ()>,
}

#[derive(Debug, new)]
pub struct MemorySaver {
    store: Store,
    sealer: Arc<Sealer>,
    keeper: Arc<KeeperClient>,
    metrics: Arc<Metrics>,
    guests: Arc<Guests>,
    snapshotter: Arc<Snapshotter>,
    sandbox_locks: Arc<SandboxLocks>,
    loans: Arc<MemoryLoans>,
    carrier: Arc<CommandCarrier>,
    limits: SandboxLimits,
}

impl MemorySaver {
    /// Takes and records a snapshot of a session that runs on. One that is paused stays so.
    pub async fn checkpoint(&self, locked: &mut LockedSandbox, plan: SnapshotPlan) -> Result<SnapshotRecord> {
        let (guest, _loan) = self.admit(locked).await?;
        let saved =
            self.save(locked, &guest, plan, guest.usage.is_paused()).await.map(|(snapshot, _)| snapshot);
        self.conclude(locked, &guest).await;
        let snapshot = saved?;
        self.snapshotter
            .record_live(&locked.sandbox, &locked.session, &snapshot, Batch::new())
            .await
            .map(|()| snapshot)
    }

    /// Takes a snapshot, and records it together with the intent to stop at it. The guest does nothing more until the
    /// guard is dropped, by when the caller has ended the session.
    pub async fn begin_stop(
        &self,
        project: &ProjectRecord,
        locked: &mut LockedSandbox,
        reason: StopReason,
        keep: KeepDisk,
    ) -> Result<Guard> {
        SessionSize::of_running(&locked.session)?
            .require_fit(&self.limits, project, &locked.sandbox.settings, &locked.sandbox.mounts)
            .map_err(|reason| not_saved(format_args!("it could not resume with that memory, as {reason}")))?;
        let (guest, _loan) = self.admit(locked).await?;
        let stop = async {
            let (snapshot, stopped) =
                self.save(locked, &guest, SnapshotPlan::new(keep, SnapshotOrigin::Stop), true).await?;
            let (mut sandbox, mut session) = (locked.sandbox.clone(), locked.session.clone());
            (sandbox.machine, sandbox.current_snapshot) =
                (snapshot.machine.clone(), Some(snapshot.id.clone()));
            session.saved_as = Some(snapshot.id.clone());
            let intent = StopIntent { reason, requested_at: clock::now(), keep: Some(keep) };
            let stopping = advance(&mut sandbox, &mut session, SessionEvent::StopRequested(intent))?;
            self.snapshotter.record_live(&sandbox, &session, &snapshot, stopping).await?;
            guest.stop.get_or_init(|| reason);
            (locked.sandbox, locked.session) = (sandbox, session);
            Ok(Guard::new(stopped.map(|stopped| stopped.monitor)))
        };
        let outcome = stop.await;
        if outcome.is_err() {
            self.conclude(locked, &guest).await;
        }
        outcome
    }

    /// For a session whose memory the last server was saving.
    pub async fn recover(self: Arc<Self>, guest: Arc<Guest>) {
        if let Some(mut locked) = log_failure(self.sandbox_locks.lock_guest(&guest).await).flatten()
            && guest.is_running()
        {
            self.conclude(&mut locked, &guest).await;
        }
    }

    async fn admit(
        &self,
        LockedSandbox { sandbox, session, .. }: &LockedSandbox,
    ) -> Result<(Arc<Guest>, MemoryLoan<'_>)> {
        require_saveable(session.engine, !session.drives.is_empty())?;
        let guest = self.guests.get(&session.id).ok_or_else(|| not_saved("it has stopped"))?;
        self.snapshotter.admit(sandbox).await?;
        let (load, _) = self.keeper.gauge(guest.slot, volume(&guest.id)).await?;
        let loan = self.loans.admit(&guest.project, load.memory_bytes + running_output(&guest)).await?;
        Ok((guest, loan))
    }

    /// Gives the snapshot, which is not on record yet. Unless it `stays_stopped`, the guest is let go as early as can be.
    async fn save<'a>(
        &self,
        locked: &mut LockedSandbox,
        guest: &'a Guest,
        plan: SnapshotPlan,
        stays_stopped: bool,
    ) -> Result<(SnapshotRecord, Option<StoppedGuest<'a>>)> {
        let began = Instant::now();
        locked.session.has_memory_loan = true;
        self.store.put(&locked.session).await?;
        self.loans.lend(&locked.session, locked.session.memory_bytes + running_output(guest)).await?;
        let mut stopped = Some(self.capture(guest).await?);
        fail_point("save-after-capture");
        let copy = volume(SessionId::random());
        let store = async {
            let CommandAttachment { list_bytes, bytes: attachment_bytes, reader } =
                self.carrier.pack(guest, &plan.id);
            let (mut monitor, written) = self
                .keeper
                .slot(guest.slot)
                .monitor_to_store(volume(&guest.id), copy.clone(), &guest.project)
                .await?;
            stopped.take_if(|_| !stays_stopped);
            fail_point("save-after-copy");
            let key = MemoryKey(rand::random());
            let request = MonitorRequest::Store { key: key.clone(), attachment_bytes };
            let bytes = in_time(monitor.ask_with(&request, reader)).await.map_err(not_saved)?;
            self.metrics.memory_step(MemoryStep::Save, began.elapsed());
            fail_point("save-after-store");
            self.seal(copy.clone(), &plan).await?;
            let (vcpus, memory_limit) = (locked.session.vcpus, locked.session.memory_bytes);
            Result::<_>::Ok((
                written,
                SavedMemory { key: self.sealer.seal(&plan.id, &key), bytes, list_bytes, vcpus, memory_limit },
            ))
        };
        let stored = store.await;
        log_failure(self.keeper.delete(VolumeKind::Disk, copy).await);
        let (written, memory) = stored?;
        Ok((
            self.snapshotter.describe(&locked.sandbox, &locked.session, plan, written, Some(memory)),
            stopped,
        ))
    }

    async fn capture<'a>(&self, guest: &'a Guest) -> Result<StoppedGuest<'a>> {
        let slot = self.keeper.slot(guest.slot);
        let _gate = tokio::time::timeout(GATE_TIMEOUT, guest.gate.write())
            .await
            .map_err(|_| not_saved("a command is still starting"))?;
        let mut monitor = slot
            .monitor()
            .await?
            .ok_or_else(|| not_saved("an earlier release started it; stop and resume it once"))?;
        slot.wake().await?;
        // gVisor would leave that network's sockets deaf in the source, and move them out of it in a restore.
        if guest.agent.has_nested_networks().await.map_err(not_saved)? {
            return Err(not_saved("a process has a network namespace of its own"));
        }
        in_time(monitor.ask(&MonitorRequest::Stop)).await.map_err(not_saved)?;
        // Debian's gVisor fails to save a connection to the outside that is still being made.
        guest.link.settle_handshakes().await;
        in_time(monitor.ask(&MonitorRequest::Capture)).await.map_err(not_saved)?;
        Ok(StoppedGuest { monitor, _gate })
    }

    async fn seal(&self, copy: VolumeId, plan: &SnapshotPlan) -> Result<()> {
        let began = Instant::now();
        self.keeper
            .snapshot(copy, volume(&plan.id), None)
            .await?
            .ok_or("it is missing")
            .during("find the copy of the disk")?;
        self.metrics.memory_step(MemoryStep::Sync, began.elapsed());
        Ok(())
    }

    /// Leaves the guest as it was before: within its limit, and paused or not.
    async fn conclude(&self, locked: &mut LockedSandbox, guest: &Guest) {
        let slot = self.keeper.slot(guest.slot);
        let take_back = async {
            slot.wake().await?;
            self.loans.take_back(&locked.session).await?;
            locked.session.has_memory_loan = false;
            Ok(self.store.put(&locked.session).await?)
        };
        log_failure(take_back.await);
        if guest.usage.is_paused() {
            log_failure(driver_of(guest.engine).flush(&guest.agent).await);
            log_failure(slot.pause().await);
        }
    }
}

fn running_output(guest: &Guest) -> u64 {
    lock(&guest.commands.handles).values().map(CommandHandle::stored).sum()
}

fn not_saved(reason: impl Display) -> Error {
    Code::MemoryNotSaved
        .because(format_args!("The memory was not saved, and the sandbox runs on: {reason}."))
        .into()
}

//! Starting sessions: the part that create, fork and resume share.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Result, clock, fail_point, log_failure};
use forkyard_model::{SessionId, SessionState};
use forkyard_protocol::SlotLink;
use forkyard_runtime::{AgentClient, Guests, SlotPermit, Slots, ThisHost, driver_of};
use forkyard_store::{
    Batch, Durability, Effect, ProjectRecord, SandboxRecord, Sealer, SessionRecord, SnapshotRecord, Store,
};
use forkyard_tenancy::PendingReceipt;
use futures_util::future::join_all;
use tracing::Instrument;

use super::reserve::Reservation;
use super::start::{StartInputs, Starter};
use super::supervise::Supervisor;
use super::teardown::Teardown;
use crate::commands::follower::Followers;
use crate::launch::GuestShape;
use crate::limits::SandboxLimits;
use crate::prepared::pool::PreparedPool;
use crate::prepared::standby::StandbyPool;
use crate::sealed::seal_authority;
use crate::source::fetch::SourceFetch;

#[derive(Debug, new)]
pub struct Booter {
    store: Store,
    sealer: Arc<Sealer>,
    host: Arc<ThisHost>,
    slots: Arc<Slots>,
    guests: Arc<Guests>,
    prepared: Arc<PreparedPool>,
    standbys: Arc<StandbyPool>,
    teardown: Arc<Teardown>,
    starter: Arc<Starter>,
    followers: Arc<Followers>,
    supervisor: Arc<Supervisor>,
    limits: SandboxLimits,
}

impl Booter {
    /// Boots the sandboxes that room was reserved for, and records them with their new sessions. After a
    /// failure nothing is left of any of them. `batch` is committed with them. The caller holds their locks,
    /// and shares the snapshot's until they are on record, from when on eviction spares it for them.
    pub async fn boot(
        &self,
        sandboxes: &mut [SandboxRecord],
        fetch: Option<&SourceFetch>,
        receipt: &PendingReceipt,
        batch: Batch,
        Reservation { project, rules, source, restores, permits, charged, drives, _copies, _open }: Reservation,
    ) -> Result<Vec<SessionRecord>> {
        let (mut sessions, mut spares) = (Vec::new(), Vec::new());
        let booted = async {
            for (sandbox, permit) in sandboxes.iter().zip(permits) {
                let (session, spare) = self.new_session(&project, sandbox, source.as_ref(), permit).await?;
                sessions.push(SessionRecord { is_restored: restores, ..session });
                spares.push(spare);
            }
            // Each runs to its end, since one that was dropped would go on behind the clean-up's back.
            let starts =
                sandboxes.iter_mut().zip(&mut sessions).zip(spares).map(|((sandbox, session), spare)| {
                    let span = tracing::info_span!("start", session = %session.id, engine = %session.engine);
                    self.starter
                        .start(
                            sandbox,
                            session,
                            spare,
                            rules.clone(),
                            StartInputs { fetch, reserved: drives.as_ref(), source: source.as_ref() },
                        )
                        .instrument(span)
                });
            let started = join_all(starts).await.into_iter().collect::<Result<Vec<_>>>()?;

            fail_point("boot-before-commit");
            let batch = started.into_iter().fold(batch.and(charged.clone()), Batch::and);
            let effect = Effect {
                sessions: sessions.iter().map(|session| session.id.clone()).collect(),
                command: None,
            };
            // What a guest syncs would be of no use after a power cut that took its session's record.
            let is_kept = sandboxes.iter().any(|sandbox| sandbox.settings.persistent);
            let durability = if is_kept { Durability::Disk } else { Durability::Process };
            Ok(self.store.commit(receipt.record(batch, effect), durability).await?)
        };
        if let Err(error) = booted.await {
            let halted = join_all(sessions.iter().map(|session| self.teardown.abandon(session))).await;
            let undone = halted.into_iter().flatten().fold(charged, Batch::free_drives_of);
            log_failure(self.store.commit(undone, Durability::Process).await.during("undo a boot"));
            return Err(error);
        }
        fail_point("boot-after-commit");
        let supervise = async |(sandbox, session): (&SandboxRecord, &SessionRecord)| {
            let guest = self.guests.get(&session.id);
            if let Some(guest) = &guest {
                if session.is_restored {
                    log_failure(self.followers.follow_unfinished(guest).await);
                }
                self.supervisor.begin(&sandbox.settings, guest).await;
            }
            self.supervisor.supervise(session.clone(), guest);
        };
        join_all(sandboxes.iter().zip(&sessions).map(supervise)).await;
        Ok(sessions)
    }

    /// A snapshot brings its own machine, and its size counts against the disk limit.
    /// If the session takes the place of a prepared sandbox, that one's agent comes with it.
    async fn new_session(
        &self,
        project: &ProjectRecord,
        sandbox: &SandboxRecord,
        source: Option<&SnapshotRecord>,
        permit: SlotPermit,
    ) -> Result<(SessionRecord, Option<AgentClient>)> {
        let mut machine = source.map_or(&sandbox.machine, |source| &source.machine).clone();
        let (engine, vcpus) = (sandbox.settings.engine.max(project.minimum_engine), sandbox.settings.vcpus);
        let is_blank = source.is_none() && machine.authority.is_none() && sandbox.mounts.is_empty();
        let spare = if is_blank {
            self.prepared.take(&project.id, GuestShape::of(&machine, engine, vcpus)).await
        } else {
            None
        };
        if let Some(spare) = &spare {
            machine.authority = Some(seal_authority(&self.sealer, &project.id, &spare.authority));
        }
        let (id, slot) = match &spare {
            Some(spare) => (spare.session.clone(), spare.slot),
            None => {
                let standby = self.standbys.take(engine, vcpus, sandbox.mounts.len());
                (SessionId::random(), standby.map_or_else(|| self.slots.take(), Ok)?)
            }
        };
        self.slots.assign(slot, permit);
        let now = clock::unique();
        let session = SessionRecord {
            id,
            project: sandbox.project.clone(),
            sandbox: sandbox.id.clone(),
            sandbox_name: sandbox.name.clone(),
            node: self.host.node().cloned(),
            slot,
            machine,
            engine,
            source_snapshot: sandbox.current_snapshot.clone(),
            inherited_bytes: source.map_or(0, |source| source.size_bytes),
            drives: Vec::new(),
            vcpus,
            memory_bytes: self.limits.memory_of(vcpus),
            idle_cpu_ms: spare.as_ref().map_or(0, |spare| spare.cpu_ms),
            region: sandbox.settings.region.clone(),
            policy: sandbox.settings.policy.clone(),
            timeout: sandbox.settings.timeout,
            created_at: now,
            started_at: now,
            updated_at: now,
            epoch: self.host.epoch.clone(),
            superseded: false,
            is_restored: false,
            has_translated_link: SlotLink::of(driver_of(engine).kernel(), slot).is_translated,
            has_memory_loan: false,
            saved_as: None,
            state: SessionState::Starting,
        };
        Ok((session, spare.map(|spare| spare.agent)))
    }
}

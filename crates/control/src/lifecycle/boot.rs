//! Starting sessions: the part that create, fork and resume share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use forkyard_gateway::SandboxRules;
use forkyard_protocol::agent::Boot;
use forkyard_protocol::keeper::Launch;
use forkyard_store::{Batch, Durability, Effect, Project, SandboxRecord, SessionRecord, SnapshotRecord};
use forkyard_wire::{ApiError, SandboxStatus, SessionId};
use futures_util::future::join_all;
use tokio::sync::RwLockReadGuard;
use tracing::Instrument;

use crate::agent::Agent;
use crate::drives::ReservedDrives;
use crate::egress::new_authority;
use crate::error::{During, Result, log_failure};
use crate::events::Tell;
use crate::fail_point::fail_point;
use crate::keeper::volume;
use crate::launch::Shape;
use crate::layers::Loan;
use crate::locks::lock;
use crate::once::Ticket;
use crate::slots::SlotPermit;
use crate::source::Fetch;
use crate::{Control, clock};

/// All that a boot can be refused before it launches anything.
pub(super) struct Reservation<'a> {
    project: Project,
    rules: SandboxRules,
    source: Option<SnapshotRecord>,
    permits: Vec<SlotPermit>,
    /// From [`Control::charge`]. It is committed whether or not there is a boot.
    pub charged: Batch,
    /// Present if the boot takes the place of a session that has just ended.
    drives: Option<ReservedDrives>,
    _copies: [Loan; 2],
    _open: Option<RwLockReadGuard<'a, bool>>,
}

impl Control {
    /// Takes the room for one or more sandboxes that share their settings, and their snapshot or else their image.
    /// One that still runs is about to be restarted, and keeps its drives meanwhile.
    pub(super) async fn reserve<'a>(self: &'a Arc<Self>, all: &[SandboxRecord]) -> Result<Reservation<'a>> {
        let first = all.first().ok_or("there are none").during("start sandboxes")?;
        let _open = self.enter_node().await?;
        let is_restart = first.status == SandboxStatus::Running;
        let drives = if is_restart { Some(self.reserve_drives(first).await?) } else { None };
        let rules = self.sandbox_rules(&first.project, &first.settings)?;
        let (source, _copies) = match &first.current_snapshot {
            Some(id) => {
                self.use_snapshot(&first.project, id).await.map(|(source, copies)| (Some(source), copies))?
            }
            None => (None, self.copies_of(&first.machine.image, None).await?),
        };
        let project = self.project_record(&first.project).await?;
        let permits = all.iter().map(|_| self.slots.permit(&project.id)).collect::<Result<_>>()?;
        let charged = self.charge(&project, all).await?;
        Ok(Reservation { project, rules, source, permits, charged, drives, _copies, _open })
    }

    /// Boots the sandboxes that room was reserved for, and records them with their new sessions. After a
    /// failure nothing is left of any of them. `batch` is committed with them. The caller holds their locks,
    /// and shares the snapshot's until they are on record, from when on eviction spares it for them.
    pub(super) async fn boot(
        self: &Arc<Self>,
        sandboxes: &mut [SandboxRecord],
        fetch: Option<&Fetch>,
        ticket: &Ticket,
        batch: Batch,
        Reservation { project, rules, source, permits, charged, drives, _copies, _open }: Reservation<'_>,
    ) -> Result<Vec<SessionRecord>> {
        let (mut sessions, mut spares) = (Vec::new(), Vec::new());
        let booted = async {
            for (sandbox, permit) in sandboxes.iter().zip(permits) {
                let (session, spare) = self.new_session(&project, sandbox, source.as_ref(), permit).await?;
                sessions.push(session);
                spares.push(spare);
            }
            // Each runs to its end, since one that was dropped would go on behind the clean-up's back.
            let starts =
                sandboxes.iter_mut().zip(&mut sessions).zip(spares).map(|((sandbox, session), spare)| {
                    let span = tracing::info_span!("start", session = %session.id, engine = %session.engine);
                    self.start(sandbox, session, spare, rules.clone(), fetch, drives.as_ref())
                        .instrument(span)
                });
            join_all(starts).await.into_iter().collect::<Result<()>>()?;

            fail_point("boot-before-commit");
            let batch = sessions
                .iter()
                .fold(sandboxes.iter().fold(batch.and(charged.clone()), Batch::put), Batch::put);
            let batch = sessions.iter().fold(batch, Batch::session_started);
            let effect = Effect {
                sessions: sessions.iter().map(|session| session.id.clone()).collect(),
                command: None,
            };
            // What a guest syncs would be of no use after a power cut that took its session's record.
            let is_kept = sandboxes.iter().any(|sandbox| sandbox.settings.persistent);
            let durability = if is_kept { Durability::Disk } else { Durability::Process };
            Ok(self.store.commit(ticket.record(batch, effect), durability).await?)
        };
        if let Err(error) = booted.await {
            let halted = join_all(sessions.iter().map(|session| self.abandon(session))).await;
            let undone = halted.into_iter().flatten().fold(charged, Batch::free_drives_of);
            log_failure(self.store.commit(undone, Durability::Process).await.during("undo a boot"));
            return Err(error);
        }
        fail_point("boot-after-commit");
        sessions.iter().for_each(|session| self.supervise(session.clone(), self.live(&session.id)));
        Ok(sessions)
    }

    /// A snapshot brings its own machine, and its size counts against the disk limit.
    /// If the session takes the place of a prepared sandbox, that one's agent comes with it.
    async fn new_session(
        &self,
        project: &Project,
        sandbox: &SandboxRecord,
        source: Option<&SnapshotRecord>,
        permit: SlotPermit,
    ) -> Result<(SessionRecord, Option<Agent>)> {
        let mut machine = source.map_or(&sandbox.machine, |source| &source.machine).clone();
        let (engine, vcpus) = (sandbox.settings.engine.max(project.minimum_engine), sandbox.settings.vcpus);
        let is_blank = source.is_none() && machine.authority.is_none() && sandbox.mounts.is_empty();
        let spare = if is_blank {
            self.take_spare(&project.id, Shape::of(&machine, engine, vcpus)).await
        } else {
            None
        };
        if let Some(spare) = &spare {
            machine.authority = Some(self.seal_authority(&project.id, &spare.authority));
        }
        let (id, slot) = match &spare {
            Some(spare) => (spare.session.clone(), spare.slot),
            None => (SessionId::random(), self.slots.take()?),
        };
        self.slots.assign(slot, permit);
        let now = clock::unique();
        let session = SessionRecord {
            id,
            project: sandbox.project.clone(),
            sandbox: sandbox.id.clone(),
            sandbox_name: sandbox.name.clone(),
            node: self.node().cloned(),
            slot,
            machine,
            engine,
            source_snapshot: sandbox.current_snapshot.clone(),
            inherited_bytes: source.map_or(0, |source| source.size_bytes),
            drives: Vec::new(),
            vcpus,
            memory_bytes: self.config.memory_of(vcpus),
            idle_cpu_ms: spare.as_ref().map_or(0, |spare| spare.cpu_ms),
            region: sandbox.settings.region.clone(),
            policy: sandbox.settings.policy.clone(),
            timeout: sandbox.settings.timeout,
            created_at: now,
            started_at: now,
            updated_at: now,
            epoch: self.epoch.clone(),
            superseded: false,
            stop: None,
            stopped: None,
        };
        Ok((session, spare.map(|spare| spare.agent)))
    }

    /// Starts the session, and brings both records up to date without storing them.
    async fn start(
        self: &Arc<Self>,
        sandbox: &mut SandboxRecord,
        session: &mut SessionRecord,
        prepared: Option<Agent>,
        rules: SandboxRules,
        fetch: Option<&Fetch>,
        reserved: Option<&ReservedDrives>,
    ) -> Result<()> {
        let began = Instant::now();
        let env: BTreeMap<String, String> = self.sealer.unseal(&sandbox.id, &sandbox.env)?;
        let (agent, boot) = match prepared {
            Some(agent) if env.is_empty() => (agent, None),
            // It has its files, and lacks only the variables.
            Some(agent) => (agent, Some(Boot { layout: None, ..self.boot_plan(session, env).await? })),
            None => {
                self.attach_drives(sandbox, session, reserved).await?;
                // The keeper takes longer than the making of a CA, so it is asked first.
                let launch = self.launch(self.launch_of(session));
                let boot = async {
                    if session.machine.authority.is_none() {
                        session.machine.authority =
                            Some(self.seal_authority(&session.project, &new_authority()?));
                    }
                    self.boot_plan(session, env).await
                };
                let (agent, boot) = tokio::join!(biased; launch, boot);
                let agent = agent?;
                self.keeper.assign(session.slot, &session.project, reserved.is_none()).await?;
                (agent, Some(boot?))
            }
        };
        let ready = async {
            let live = self.attach(session, rules, agent).await?;
            if let Some(boot) = boot {
                live.agent.boot(&boot).await.map_err(ApiError::from)?;
            }
            Result::<_>::Ok(live)
        };
        let (enrolled, live) = tokio::join!(biased; self.storage.enroll(session), ready);
        let live = enrolled.and(live)?;
        self.volume_limits.watch_shared(session, &live).await?;
        if let Some(fetch) = fetch {
            self.fetch_source(&live, &session.machine, fetch).await?;
        }

        self.metrics.session_started(session.engine, began.elapsed());
        session.started_at = clock::now().max(session.created_at);
        session.updated_at = session.started_at;
        live.postpone(session.deadline());
        sandbox.machine = session.machine.clone();
        sandbox.settings.engine = session.engine;
        sandbox.current_session = session.id.clone();
        sandbox.expires_at = Some(session.deadline());
        sandbox.set_status(SandboxStatus::Running, session.started_at);
        Ok(())
    }

    fn launch_of(&self, session: &SessionRecord) -> Launch {
        let shape = Shape::of(&session.machine, session.engine, session.vcpus);
        Launch {
            from: session.source_snapshot.as_ref().map(volume),
            quota: self.volume_limits.disk_quota(session),
            mounts: session.drives.iter().map(|drive| drive.mount.clone()).collect(),
            ..self.launch_plan(&shape, &session.id, session.slot)
        }
    }

    /// Undoes a boot, and gives its id. One that will not halt keeps its slot and drives until the next start-up.
    async fn abandon<'a>(&self, session: &'a SessionRecord) -> Option<&'a SessionId> {
        log_failure(self.power_off(session).await)?;
        self.discard(session).await;
        Some(&session.id)
    }

    /// Frees what a session held. It must be powered off, and on record as stopped or not at all.
    pub(super) async fn discard(&self, session: &SessionRecord) {
        self.release_all_but_disk(session).await;
        self.delete_disk(&session.id).await;
    }

    pub(super) async fn release_all_but_disk(&self, session: &SessionRecord) {
        lock(&self.live).remove(&session.id);
        self.release_drives(session).await;
        self.slots.give_back(session.slot);
    }
}

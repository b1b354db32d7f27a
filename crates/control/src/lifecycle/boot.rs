//! Starting a session: the part that create, fork and resume share.

use std::sync::Arc;

use forkyard_protocol::keeper::{Launch, Limits, VolumeKind};
use forkyard_store::{Batch, Durability, SandboxRecord, SessionRecord};
use forkyard_wire::{ApiError, SandboxStatus, SessionId};

use crate::agent::Agent;
use crate::error::{During, Result, log_failure};
use crate::keeper::volume;
use crate::live::{Live, gateway_policy};
use crate::locks::lock;
use crate::settings::MIB;
use crate::source::Fetch;
use crate::{Control, clock};

/// What a session may write even if it inherits a full disk, so that it can start and clean up.
const MIN_QUOTA: u64 = 16 * MIB;

impl Control {
    /// Boots `sandbox` from its current snapshot, or from its image if it has none, and records both
    /// it and the new session. After a failure nothing is left. The caller holds the sandbox's lock.
    pub(super) async fn boot(
        self: &Arc<Self>,
        sandbox: &mut SandboxRecord,
        fetch: Option<Fetch>,
    ) -> Result<SessionRecord> {
        let now = clock::unique();
        let mut session = SessionRecord {
            id: SessionId::random(),
            project: sandbox.project.clone(),
            sandbox: sandbox.id.clone(),
            sandbox_name: sandbox.name.clone(),
            slot: self.slots.take()?,
            machine: sandbox.machine.clone(),
            source_snapshot: sandbox.current_snapshot.clone(),
            inherited_bytes: 0,
            vcpus: sandbox.settings.vcpus,
            memory_bytes: u64::from(sandbox.settings.vcpus) * self.config.memory_per_vcpu,
            region: sandbox.settings.region.clone(),
            policy: sandbox.settings.policy,
            timeout: sandbox.settings.timeout,
            created_at: now,
            started_at: now,
            updated_at: now,
            stop: None,
            stopped: None,
        };
        match self.try_boot(sandbox, &mut session, fetch).await {
            Ok(live) => {
                self.supervise(session.clone(), Some(live));
                Ok(session)
            }
            Err(error) => {
                if log_failure(self.power_off(&session).await).is_some() {
                    self.discard(&session).await;
                }
                Err(error)
            }
        }
    }

    async fn try_boot(
        &self,
        sandbox: &mut SandboxRecord,
        session: &mut SessionRecord,
        fetch: Option<Fetch>,
    ) -> Result<Arc<Live>> {
        self.create_disk(session).await?;
        let env = self.sealer.unseal(&sandbox.id, &sandbox.env)?;
        let plan = self.boot_plan(&session.machine, session.source_snapshot.is_none(), env);
        let launch = self.keeper.launch(Launch {
            slot: session.slot,
            image: volume(&session.machine.image),
            disk: volume(&session.id),
            limits: Limits {
                vcpus: session.vcpus,
                memory_bytes: session.memory_bytes,
                processes: self.config.max_processes,
            },
        });
        // Not `try_join`: a launch that is dropped would go on behind the clean-up's back.
        let (socket, plan) = tokio::join!(launch, plan);
        let live = self.attach(session, Agent::new(socket?).await.during("reach the new sandbox")?);
        live.agent.boot(&plan?).await.map_err(ApiError::from)?;
        if let Some(fetch) = fetch {
            self.fetch_source(&live, &session.machine, fetch).await?;
        }

        session.started_at = clock::now().max(session.created_at);
        session.updated_at = session.started_at;
        live.postpone(session.deadline());
        sandbox.machine = session.machine.clone();
        sandbox.current_session = session.id.clone();
        sandbox.expires_at = Some(session.deadline());
        sandbox.set_status(SandboxStatus::Running, session.started_at);
        self.store.commit(Batch::new().put(sandbox).put(session), Durability::Process).await?;
        Ok(live)
    }

    /// A disk from a snapshot brings the snapshot's machine, and its size counts against the limit.
    async fn create_disk(&self, session: &mut SessionRecord) -> Result<()> {
        let mut _in_use = None;
        if let Some(id) = &session.source_snapshot {
            let (snapshot, lock) = self.use_snapshot(&session.project, id).await?;
            session.machine = snapshot.machine;
            session.inherited_bytes = snapshot.size_bytes;
            _in_use = Some(lock);
        }
        let quota = self.config.disk_limit.saturating_sub(session.inherited_bytes).max(MIN_QUOTA);
        self.keeper
            .create_disk(volume(&session.id), session.source_snapshot.as_ref().map(volume), quota)
            .await
    }

    /// Opens the session's way out under its policy, and makes it known to calls.
    pub(super) fn attach(&self, session: &SessionRecord, agent: Agent) -> Arc<Live> {
        let link = self.gateway.attach(session.slot, gateway_policy(session.policy));
        let live = Arc::new(Live::new(session, agent, link));
        lock(&self.live).insert(session.id.clone(), Arc::clone(&live));
        live
    }

    /// Frees what a session held. It must be powered off, and on record as stopped or not at all.
    pub(super) async fn discard(&self, session: &SessionRecord) {
        lock(&self.live).remove(&session.id);
        self.slots.give_back(session.slot);
        log_failure(self.keeper.delete(VolumeKind::Disk, volume(&session.id)).await);
        log_failure(self.remove_output(&session.id).await);
    }
}

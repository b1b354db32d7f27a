//! Changes to a sandbox or a session that neither start nor stop anything.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Records, Result, clock, refuse};
use forkyard_model::{ApiError, Code, PolicyRequest, SandboxPatch, SessionId, SnapshotId};
use forkyard_runtime::Guests;
use forkyard_store::{Batch, Durability, Effect, ProjectRecord, Sealer, SessionRecord, Store};
use forkyard_tenancy::{Idempotency, Receipts, Repetition};

use super::resume::Resumer;
use crate::access::GuestAccess;
use crate::limits::{MIN_TIMEOUT, SandboxLimits};
use crate::locks::{LockedSandbox, SandboxInfo, SandboxLocks};
use crate::resolve::SpecResolver;
use crate::sealed::{choose_policy, sandbox_rules};
use crate::services::runner::ServiceRunner;

#[derive(Debug, new)]
pub struct Updater {
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    guests: Arc<Guests>,
    receipts: Arc<Receipts>,
    resolver: Arc<SpecResolver>,
    sandbox_locks: Arc<SandboxLocks>,
    resumer: Arc<Resumer>,
    access: Arc<GuestAccess>,
    services: Arc<ServiceRunner>,
    limits: SandboxLimits,
}

impl Updater {
    /// Replaces settings. The network's, the ports, the services and the idle pause apply at once. The rest wait for the next session.
    pub async fn update(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        patch: SandboxPatch,
        current_snapshot: Option<SnapshotId>,
    ) -> Result<SandboxInfo> {
        self.operations
            .run(self, |this| async move {
                let mut locked = this.sandbox_locks.lock_by_name(&project.id, &name).await?;
                locked.require_unheld()?;
                let sandbox = &mut locked.sandbox;
                let (settings, mounts) =
                    this.resolver.settings(&project.id, &patch, sandbox.settings.clone()).await?;
                sandbox.settings = settings;
                sandbox.previews = sandbox.settings.previews(&sandbox.previews);
                if let Some(mounts) = mounts {
                    sandbox.mounts = mounts;
                }
                if let Some(env) = &patch.env {
                    sandbox.env = this.sealer.seal(&sandbox.id, env);
                }
                let mut _in_use = None;
                if let Some(id) = current_snapshot {
                    _in_use = Some(this.resumer.choose_snapshot(&mut locked, "currentSnapshotId", id).await?);
                }
                if patch.services.is_some() {
                    this.save_with_services(&mut locked).await?;
                } else {
                    this.save_settings(&mut locked).await?;
                }
                Ok(locked.unlock())
            })
            .await
    }

    /// The policy is in force, on open connections too, when this returns.
    pub async fn set_policy(
        self: &Arc<Self>,
        project: ProjectRecord,
        id: SessionId,
        policy: PolicyRequest,
    ) -> Result<SessionRecord> {
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.sandbox_locks.lock_session(&project, &id).await?;
                this.guests.running(&project, &id).await?;
                choose_policy(&this.sealer, &project.id, &mut locked.sandbox.settings, &policy)?;
                this.save_settings(&mut locked).await?;
                Ok(locked.session)
            })
            .await
    }

    pub async fn extend(
        self: &Arc<Self>,
        project: ProjectRecord,
        id: SessionId,
        duration: u64,
        idempotency: Option<Idempotency>,
    ) -> Result<SessionRecord> {
        if duration < MIN_TIMEOUT {
            return Err(
                ApiError::invalid("duration", format_args!("it must be at least {MIN_TIMEOUT} ms")).into()
            );
        }
        let Repetition::First(receipt) = self.receipts.begin(&project.id, idempotency).await? else {
            return self.store.session_record(&project, &id).await;
        };
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.sandbox_locks.lock_session(&project, &id).await?;
                let guest = this.guests.running(&project, &id).await?;
                let LockedSandbox { sandbox, session, .. } = &mut locked;
                let max = this.limits.max_timeout_ms;
                session.timeout = session.timeout.saturating_add(duration);
                if session.timeout > max {
                    let message = format!(
                        "This `duration` would take the session's timeout past the maximum of {max} ms."
                    );
                    return refuse(Code::SandboxTimeoutInvalid, message);
                }
                session.updated_at = clock::now();
                sandbox.expires_at = Some(session.deadline());
                let batch = receipt.record(Batch::new().put(sandbox).put(session), Effect::default());
                this.store.commit(batch, Durability::Process).await?;
                guest.postpone(session.deadline());
                Ok(locked.session)
            })
            .await
    }

    /// Records the sandbox, and has its services as its settings now say. That wakes it.
    pub(crate) async fn save_with_services(&self, locked: &mut LockedSandbox) -> Result<()> {
        self.access.wake_locked(locked).await?;
        self.save_settings(locked).await?;
        if let Some(guest) = self.guests.get(&locked.session.id).filter(|guest| guest.is_running()) {
            self.services.apply(&guest, &locked.sandbox.settings.services).await;
            guest.usage.note_traffic();
        }
        Ok(())
    }

    /// Records the sandbox durably, since a policy that a power cut undid would fail open.
    async fn save_settings(&self, locked: &mut LockedSandbox) -> Result<()> {
        let LockedSandbox { sandbox, session, .. } = locked;
        let guest = self.guests.get(&session.id);
        sandbox.updated_at = clock::now();
        let rules = sandbox_rules(&self.sealer, &sandbox.project, &sandbox.settings)?;
        if guest.is_some() {
            (session.policy, session.updated_at) = (sandbox.settings.policy.clone(), sandbox.updated_at);
        }
        self.store.commit(Batch::new().put(sandbox).put(session), Durability::Disk).await?;
        if let Some(guest) = guest {
            guest.usage.set_idle_pause(sandbox.settings.idle_pause);
            guest.visitors.keep_only(&sandbox.previews);
            guest.link.set_rules(rules).await;
        }
        Ok(())
    }
}

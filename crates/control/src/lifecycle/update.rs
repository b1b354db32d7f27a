//! Changes to a sandbox or a session that neither start nor stop anything.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Effect, Project};
use forkyard_wire::{
    ApiError, Code, PolicyRequest, Purpose, SandboxReply, SandboxRequest, Session, SessionId,
};

use super::Owned;
use crate::error::{Result, refuse};
use crate::once::{Idempotency, Once};
use crate::settings::MIN_TIMEOUT;
use crate::{Control, clock, view};

impl Control {
    /// Replaces settings. A network policy, secrets and ports apply at once; the rest wait for the next session.
    pub async fn update(
        self: &Arc<Self>,
        project: Project,
        name: String,
        request: SandboxRequest,
    ) -> Result<SandboxReply> {
        request.check(Purpose::Update)?;
        self.to_the_end(|control| async move {
            let mut owned = control.own_named(&project.id, &name).await?;
            owned.require_unheld()?;
            let sandbox = &mut owned.sandbox;
            sandbox.settings = control.settings(&project.id, &request, sandbox.settings.clone()).await?;
            sandbox.previews = sandbox.settings.previews(&sandbox.previews);
            if let Some(mounts) = control.mounts(&project.id, &sandbox.settings, &request).await? {
                sandbox.mounts = mounts;
            }
            if let Some(env) = &request.env {
                sandbox.env = control.sealer.seal(&sandbox.id, env);
            }
            let mut _in_use = None;
            if let Some(id) = request.current_snapshot_id {
                _in_use = Some(control.choose_snapshot(&mut owned, "currentSnapshotId", id).await?);
            }
            control.save_settings(&mut owned).await?;
            Ok(control.config.reply(owned.sandbox, owned.session))
        })
        .await
    }

    /// The policy is in force, on open connections too, when this returns.
    pub async fn set_policy(
        self: &Arc<Self>,
        project: Project,
        id: SessionId,
        policy: PolicyRequest,
    ) -> Result<Session> {
        self.to_the_end(move |control| async move {
            let mut owned = control.own_session(&project, &id).await?;
            control.running(&project, &id).await?;
            control.choose_policy(&project.id, &mut owned.sandbox.settings, &policy)?;
            control.save_settings(&mut owned).await?;
            Ok(view::session(owned.session))
        })
        .await
    }

    pub async fn extend(
        self: &Arc<Self>,
        project: Project,
        id: SessionId,
        duration: u64,
        idempotency: Option<Idempotency>,
    ) -> Result<Session> {
        if duration < MIN_TIMEOUT {
            return Err(
                ApiError::invalid("duration", format_args!("it must be at least {MIN_TIMEOUT} ms")).into()
            );
        }
        let Once::First(ticket) = self.once(&project.id, idempotency).await? else {
            return self.get_session(&project, &id).await;
        };
        self.to_the_end(move |control| async move {
            let mut owned = control.own_session(&project, &id).await?;
            let live = control.running(&project, &id).await?;
            let Owned { sandbox, session, .. } = &mut owned;
            let max = control.config.max_timeout_ms;
            session.timeout = session.timeout.saturating_add(duration);
            if session.timeout > max {
                let message =
                    format!("This `duration` would take the session's timeout past the maximum of {max} ms.");
                return refuse(Code::SandboxTimeoutInvalid, message);
            }
            session.updated_at = clock::now();
            sandbox.expires_at = Some(session.deadline());
            let batch = ticket.record(Batch::new().put(sandbox).put(session), Effect::default());
            control.store.commit(batch, Durability::Process).await?;
            live.postpone(session.deadline());
            Ok(view::session(owned.session))
        })
        .await
    }

    /// Records the sandbox durably, since a policy that a power cut undid would fail open.
    async fn save_settings(&self, owned: &mut Owned) -> Result<()> {
        let Owned { sandbox, session, .. } = owned;
        let live = self.live(&session.id);
        sandbox.updated_at = clock::now();
        let rules = self.sandbox_rules(&sandbox.project, &sandbox.settings)?;
        if live.is_some() {
            if session.machine.authority.is_none() && (rules.policy.has_rules() || !rules.secrets.is_empty())
            {
                return refuse(
                    Code::Conflict,
                    "An older release started this session, so it trusts no CA for rules or secrets. Stop the sandbox first.",
                );
            }
            (session.policy, session.updated_at) = (sandbox.settings.policy.clone(), sandbox.updated_at);
        }
        self.store.commit(Batch::new().put(sandbox).put(session), Durability::Disk).await?;
        if let Some(live) = live {
            live.ingress.keep_only(&sandbox.previews);
            live.link.set_rules(rules).await;
        }
        Ok(())
    }
}

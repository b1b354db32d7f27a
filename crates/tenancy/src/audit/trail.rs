//! One request's entry, filled in as the request goes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use derive_new::new;
use forkyard_common::{Records, Result};
use forkyard_model::{
    AuditActor, AuditEntry, AuditOutcome, Code, ProjectId, RequestId, Role, check_image_name, check_name,
};
use forkyard_runtime::Guests;
use forkyard_storage::StorageShares;
use forkyard_store::{ProjectRecord, Store};
use serde_json::json;

use super::log::{AuditLog, lone_session, stamp};
use super::queue::{DraftEntry, blank};
use crate::access::actor::Actor;
use crate::access::authenticate::Authenticator;

/// The endings of the actions by which a project that has no room gets some back, or shuts someone out.
const ALWAYS_ALLOWED: [&str; 7] =
    [".delete", ".stop", ".kill", ".release", ".revoke", "project.update", "audit.export"];

/// What is known of a request before anything is done about it.
#[derive(Debug)]
pub struct Attempt {
    /// Absent for a routine read, which is recorded only if it is denied.
    pub action: Option<String>,
    pub route: String,
    pub request_id: Option<RequestId>,
    pub address: Option<IpAddr>,
}

/// Dropping it puts the entry on record, as interrupted if it has no other outcome by then.
#[derive(Debug)]
pub struct OpenTrail(pub Trail);

/// Adds to the entry, for as long as that is open.
#[derive(Clone, Debug)]
pub struct Trail {
    auditor: Arc<Auditor>,
    number: u64,
}

/// Begins the entry of each request.
#[derive(Debug, new)]
pub struct Auditor {
    store: Store,
    shares: Arc<StorageShares>,
    guests: Arc<Guests>,
    authenticator: Arc<Authenticator>,
    audit_log: Arc<AuditLog>,
}

impl Auditor {
    /// Absent once the log is closed, after which no request may be carried out.
    pub fn open_trail(self: &Arc<Self>, attempt: Attempt) -> Option<OpenTrail> {
        let Attempt { action, route, request_id, address } = attempt;
        let routine = action.is_none();
        let entry = blank(action.unwrap_or_else(|| "api.access".to_owned()), AuditOutcome::Interrupted);
        let entry = AuditEntry { route: Some(route), request_id, address, ..entry };
        let number = self.audit_log.queue().begin(DraftEntry {
            entry,
            routine,
            authenticated: false,
            is_rationed: false,
        })?;
        Some(OpenTrail(Trail { auditor: Arc::clone(self), number }))
    }
}

impl Trail {
    pub fn by(&self, home: &ProjectRecord, actor: &Actor) {
        let actor = AuditActor {
            key_id: actor.key_id().cloned(),
            name: actor.name.clone(),
            role: actor.role,
            team_id: home.team.clone(),
            project_id: home.id.clone(),
        };
        self.edit(|draft| (draft.entry.actor, draft.authenticated) = (Some(actor), true));
    }

    /// Refuses the request if it would get an entry that its project has no room for. An operator's always pass.
    pub async fn admit(&self, home: &ProjectRecord, actor: &Actor) -> Result<()> {
        let action = self.edit(|draft| (!draft.routine).then(|| draft.entry.action.clone())).flatten();
        let Some(action) = action.filter(|_| actor.role != Role::Operator) else { return Ok(()) };
        let Err(refusal) = self.auditor.shares.admit_audit_entry(home).await else { return Ok(()) };
        self.edit(|draft| draft.is_rationed = true);
        if ALWAYS_ALLOWED.iter().any(|ending| action.ends_with(ending)) { Ok(()) } else { Err(refusal) }
    }

    /// The request has a terminal's token, which stands for whoever asked for it.
    pub async fn by_holder_of(&self, project: &ProjectId, actor: &Actor) -> Result<()> {
        self.by(&self.auditor.store.project_record(project).await?, actor);
        Ok(())
    }

    /// The request's key was refused. If it has expired or been revoked, the entry says whose it was.
    pub async fn by_lapsed(&self, token: &str) {
        if let Ok(Some(key)) = self.auditor.authenticator.key_of(token).await {
            let actor = AuditActor {
                key_id: Some(key.id),
                name: key.name,
                role: key.role,
                team_id: key.team,
                project_id: key.project,
            };
            self.edit(|draft| draft.entry.actor = Some(actor));
        }
    }

    /// Names the action of a request whose route does not tell it.
    pub fn doing(&self, action: String) {
        self.edit(|draft| (draft.entry.action, draft.routine) = (action, false));
    }

    /// The request is for another node, which records it.
    pub fn pass_on(&self) {
        self.edit(|draft| draft.routine = true);
    }

    /// Adds an object. Text that could be no object's name or id is left out.
    pub fn concerning(&self, kind: &str, name: &str) {
        if check_name(kind, name).is_err() && check_image_name(kind, name).is_err() {
            return;
        }
        let object = format!("{kind}:{name}");
        self.edit(|DraftEntry { entry, .. }| {
            if !entry.objects.contains(&object) {
                entry.objects.push(object);
            }
        });
    }

    /// The first outcome stands, since an MCP tool's failure travels in a reply that is a success.
    pub fn conclude(&self, outcome: AuditOutcome, code: Option<Code>) {
        self.edit(|DraftEntry { entry, .. }| {
            if entry.outcome == AuditOutcome::Interrupted {
                entry.outcome = outcome;
                entry.code = json!(code).as_str().map(str::to_owned);
            }
        });
    }

    fn edit<T>(&self, change: impl FnOnce(&mut DraftEntry) -> T) -> Option<T> {
        self.auditor.audit_log.queue().draft(self.number).map(change)
    }
}

impl OpenTrail {
    /// Returns once the entry would outlast a crash, unless the database cannot take it now.
    pub async fn close(self) {
        if let Some(place) = self.finish() {
            // The entry then waits in memory, and the task that retries logs the cause.
            let _ = self.0.auditor.audit_log.write_up_to(place).await;
        }
    }

    fn finish(&self) -> Option<u64> {
        let Self(trail) = self;
        // Asked now, because the sandbox may be gone by the time that the entry is written.
        if let Some((project, session)) = trail.edit(|draft| lone_session(&draft.entry)).flatten()
            && let Some(guest) = trail.auditor.guests.get(&session).filter(|guest| guest.project == project)
        {
            trail.concerning("sandbox", &guest.sandbox_name);
        }
        trail.auditor.audit_log.queue().finish(trail.number, stamp, Instant::now())
    }
}

impl Drop for OpenTrail {
    fn drop(&mut self) {
        self.finish();
    }
}

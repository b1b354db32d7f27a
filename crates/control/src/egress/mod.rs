//! What the gateway is told of each session, and what it tells back.
//!
//! A custom policy is stored twice: as its summary, which replies show, and whole but sealed, which only
//! the gateway is given. It is sealed to the project, so that forks can inherit it as it is.

mod issuer;
mod project;
mod record;
mod transfer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, Weak};

use forkyard_gateway::{Authority, Owner, ProjectRules, SandboxRules};
use forkyard_store::{AuthorityRecord, SessionRecord, Settings, Store};
use forkyard_wire::policy::Policy;
use forkyard_wire::{
    ApiError, Connection, NetworkPolicy, NetworkTransfer, PolicyRequest, ProjectId, SandboxRequest,
};
use futures_util::future::BoxFuture;

pub use self::record::{Denials, Journal, append};
pub use self::transfer::save_transfers;

use self::issuer::{Issuer, Subject};
use self::transfer::TransferFile;
use crate::Control;
use crate::agent::Agent;
use crate::error::{During, Result, log_failure};
use crate::live::Live;
use crate::locks::{ClusterLocks, Locks, lock};

#[derive(Debug)]
pub struct Egress {
    /// Those of every project that has a running session, and of others that have had one.
    projects: Mutex<HashMap<ProjectId, Arc<ProjectRules>>>,
    /// Held while a project's rules are changed, until they are in force everywhere.
    changing: ClusterLocks<ProjectId>,
    /// Held while they are read from the records, or put in force here.
    project_locks: Locks<ProjectId>,
    issuer: Issuer,
    /// The task that saves the byte counts.
    saver: Once,
}

impl Egress {
    pub fn new(store: &Store) -> Self {
        let (projects, project_locks, issuer) = Default::default();
        let changing = ClusterLocks::new("rules", store);
        Self { projects, changing, project_locks, issuer, saver: Once::new() }
    }
}

impl Control {
    /// Lays a request over a sandbox's settings.
    pub(crate) async fn settings(
        &self,
        project: &ProjectId,
        request: &SandboxRequest,
        old: Settings,
    ) -> Result<Settings> {
        let mut settings = self.config.apply(request, old)?;
        if let Some(engine) = request.engine {
            self.admit_engine(project, engine).await?;
        }
        if let Some(policy) = &request.network_policy {
            self.choose_policy(project, &mut settings, policy)?;
        }
        if let Some(names) = &request.secrets {
            let known = &self.project_rules(project).await?.secrets;
            if let Some(name) = names.iter().find(|name| !known.contains_key(*name)) {
                let problem =
                    format_args!("this project has no secret '{name}'; add it with `forkyard secret set`");
                return Err(ApiError::invalid("__secrets", problem).into());
            }
            settings.secrets.clone_from(names);
        }
        Ok(settings)
    }

    pub(crate) fn choose_policy(
        &self,
        project: &ProjectId,
        settings: &mut Settings,
        request: &PolicyRequest,
    ) -> Result<()> {
        let policy = request.parse()?;
        settings.sealed_policy =
            matches!(policy, Policy::Custom(_)).then(|| self.sealer.seal(project, request));
        settings.policy = Some(policy.summary());
        Ok(())
    }

    pub(crate) fn sandbox_rules(&self, project: &ProjectId, settings: &Settings) -> Result<SandboxRules> {
        let policy = match (&settings.sealed_policy, &settings.policy) {
            (Some(sealed), _) => self.sealer.unseal::<PolicyRequest>(project, sealed)?.parse()?,
            (None, None | Some(NetworkPolicy::AllowAll)) => Policy::AllowAll,
            (None, Some(_)) => Policy::DenyAll,
        };
        Ok(SandboxRules { policy: Arc::new(policy), secrets: settings.secrets.clone() })
    }

    pub(crate) fn seal_authority(&self, project: &ProjectId, authority: &Authority) -> AuthorityRecord {
        AuthorityRecord {
            certificate: authority.certificate.clone(),
            key: self.sealer.seal(project, &authority.key),
        }
    }

    /// Opens the session's way out under its rules, and makes it known to calls.
    pub(crate) async fn attach(
        self: &Arc<Self>,
        session: &SessionRecord,
        rules: SandboxRules,
        agent: Agent,
    ) -> Result<Arc<Live>> {
        let authority = session.machine.authority.as_ref().map(|record| -> Result<_> {
            let key = self.sealer.unseal(&session.project, &record.key)?;
            Ok(Authority { certificate: record.certificate.clone(), key })
        });
        let authority = authority.transpose()?;
        let (transfer, earlier) = TransferFile::open(transfer_path(self, session));
        let journal = Arc::new(Journal::at(self.journal_path(&session.id), transfer));
        let owner = SessionOwner {
            control: Arc::downgrade(self),
            journal: Arc::clone(&journal),
            subject: Subject::of(session),
        };

        // A change to the project's rules either comes before this, or finds the session among the live.
        let _unchanging = self.egress.project_locks.shared(session.project.clone()).await;
        let project = self.project_rules_while_locked(&session.project).await?;
        self.slots.count(session.slot, &session.project);
        let account = self.budget.account(&session.project);
        let link = self.gateway.attach(session.slot, rules, project, authority, Arc::new(owner), &account);
        link.carry_over(earlier);
        self.egress.saver.call_once(|| drop(tokio::spawn(transfer::keep_saving(Arc::downgrade(self)))));
        let live = Arc::new(Live::new(session, agent, link, journal, &account));
        lock(&self.live).insert(session.id.clone(), Arc::clone(&live));
        live.followers.spawn(Arc::clone(self).keep_sampling(Arc::clone(&live), session.started_at));
        Ok(live)
    }
}

fn transfer_path(control: &Control, session: &SessionRecord) -> PathBuf {
    control.output_directory().join(session.id.as_ref()).join("transfer")
}

/// What a session had passed when its counts were last saved.
pub fn saved_transfer(control: &Control, session: &SessionRecord) -> NetworkTransfer {
    let saved = transfer::read(&transfer_path(control, session));
    NetworkTransfer { ingress: saved.ingress, egress: saved.egress }
}

pub fn new_authority() -> Result<Authority> {
    Authority::generate().during("make the sandbox's CA")
}

#[derive(Debug)]
struct SessionOwner {
    control: Weak<Control>,
    journal: Arc<Journal>,
    subject: Subject,
}

impl Owner for SessionOwner {
    fn record(&self, connection: &Connection) {
        self.journal.add(connection);
        if let Some(control) = self.control.upgrade() {
            control.metrics.connection(connection);
        }
    }

    fn vouch(&self, audience: String) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { log_failure(self.control.upgrade()?.forward_token(&self.subject, audience).await) })
    }
}

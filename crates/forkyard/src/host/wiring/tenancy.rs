//! The services of the crate `tenancy`, each with what it needs.

use std::sync::Arc;

use forkyard_common::Result;
use forkyard_tenancy::{
    AccessLock, AuditLog, Auditor, Authenticator, EgressRules, EventLog, Keys, Projects, QuotaEnforcer,
    Receipts, Teams, TokenIssuer, TokenVerifier, WebhookSender, Webhooks,
};

use super::config::ServiceConfig;
use super::foundation::{Backends, Foundation};

#[derive(Debug)]
pub struct TenancyServices {
    pub authenticator: Arc<Authenticator>,
    pub keys: Arc<Keys>,
    pub teams: Arc<Teams>,
    pub projects: Arc<Projects>,
    pub quotas: Arc<QuotaEnforcer>,
    pub receipts: Arc<Receipts>,
    pub events: Arc<EventLog>,
    pub audit_log: Arc<AuditLog>,
    pub auditor: Arc<Auditor>,
    pub issuer: Arc<TokenIssuer>,
    pub rules: Arc<EgressRules>,
    pub webhooks: Arc<Webhooks>,
}

impl TenancyServices {
    pub fn new(config: &ServiceConfig, base: &Foundation, backends: &Backends) -> Result<Self> {
        let access_lock = Arc::new(AccessLock::new(&base.store));
        let authenticator = Arc::new(Authenticator::new(
            base.store.clone(),
            TokenVerifier::all(&config.issuers, &config.gateway.extra_certificates)?,
        ));
        let quotas = Arc::new(QuotaEnforcer::new(
            base.store.clone(),
            base.host.clone(),
            base.shares.clone(),
            base.disk.clone(),
        ));
        let projects = Arc::new(Projects::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            base.shares.clone(),
            access_lock.clone(),
            base.output.clone(),
            quotas.clone(),
        ));
        let teams = Arc::new(Teams::new(
            base.store.clone(),
            base.operations.clone(),
            access_lock.clone(),
            base.disk.clone(),
            projects.clone(),
        ));
        let keys = Arc::new(Keys::new(
            base.store.clone(),
            base.operations.clone(),
            access_lock.clone(),
            backends.broadcast.clone(),
            base.disk.clone(),
            authenticator.clone(),
            teams.clone(),
        ));
        let receipts = Arc::new(Receipts::new(base.store.clone(), base.sealer.clone()));
        let events = Arc::new(EventLog::new(base.store.clone(), config.event_retention));
        let audit_log = Arc::new(AuditLog::new(
            base.store.clone(),
            base.operations.clone(),
            base.disk.clone(),
            config.audit_retention,
        ));
        let auditor = Arc::new(Auditor::new(
            base.store.clone(),
            base.shares.clone(),
            base.guests.clone(),
            authenticator.clone(),
            audit_log.clone(),
        ));
        let issuer = Arc::new(TokenIssuer::new(
            base.store.clone(),
            base.sealer.clone(),
            access_lock.clone(),
            config.issuer.clone(),
        ));
        let rules = Arc::new(EgressRules::new(
            base.store.clone(),
            base.sealer.clone(),
            base.operations.clone(),
            base.gateway.clone(),
            backends.broadcast.clone(),
            base.guests.clone(),
        ));
        let webhook_sender = Arc::new(WebhookSender::new(
            base.store.clone(),
            base.sealer.clone(),
            rules.clone(),
            base.disk.clone(),
            events.clone(),
            config.webhook_retries.clone(),
        ));
        let webhooks = Arc::new(Webhooks::new(
            base.store.clone(),
            base.sealer.clone(),
            base.operations.clone(),
            backends.broadcast.clone(),
            rules.clone(),
            base.disk.clone(),
            webhook_sender.clone(),
        ));
        Ok(Self {
            authenticator,
            keys,
            teams,
            projects,
            quotas,
            receipts,
            events,
            audit_log,
            auditor,
            issuer,
            rules,
            webhooks,
        })
    }
}

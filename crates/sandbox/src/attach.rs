//! Making a guest known to the gateway and to calls, after its launch or after a restart of the server.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, log_failure};
use forkyard_gateway::{Authority, Gateway, Owner, SandboxRules};
use forkyard_model::Connection;
use forkyard_protocol::SlotLink;
use forkyard_runtime::{AgentClient, Guest, Guests, Journal, Metrics, Slots, TransferFile};
use forkyard_share::Budget;
use forkyard_storage::OutputDirectory;
use forkyard_store::{Sealer, SessionRecord};
use forkyard_tenancy::{EgressRules, TokenIssuer, TokenSubject};
use futures_util::future::BoxFuture;

use crate::activity::ActivityMonitor;

#[derive(Debug, new)]
pub struct GuestAttacher {
    sealer: Arc<Sealer>,
    gateway: Gateway,
    budget: Budget,
    slots: Arc<Slots>,
    metrics: Arc<Metrics>,
    guests: Arc<Guests>,
    output: Arc<OutputDirectory>,
    issuer: Arc<TokenIssuer>,
    rules: Arc<EgressRules>,
    activity: Arc<ActivityMonitor>,
}

impl GuestAttacher {
    /// Opens the session's way out under its rules, and makes it known to calls.
    pub async fn attach(
        &self,
        session: &SessionRecord,
        rules: SandboxRules,
        agent: AgentClient,
    ) -> Result<Arc<Guest>> {
        let authority = session.machine.authority.as_ref().map(|record| -> Result<_> {
            let key = self.sealer.unseal(&session.project, &record.key)?;
            Ok(Authority { certificate: record.certificate.clone(), key })
        });
        let authority = authority.transpose()?;
        let (transfer, earlier) = TransferFile::open(self.output.transfer_path(&session.id));
        let journal = Arc::new(Journal::at(self.output.journal_path(&session.id), transfer));
        let owner = SessionOwner {
            metrics: Arc::clone(&self.metrics),
            issuer: Arc::clone(&self.issuer),
            journal: Arc::clone(&journal),
            subject: TokenSubject::of(session),
        };

        let (project, _unchanging) = self.rules.pin_rules(&session.project).await?;
        self.slots.count(session.slot, &session.project);
        let account = self.budget.account(&session.project);
        let slot_link = SlotLink { slot: session.slot, is_translated: session.has_translated_link };
        let link = self.gateway.attach(slot_link, rules, project, authority, Arc::new(owner), &account);
        link.carry_over(earlier);

        let guest = Arc::new(Guest::new(session, agent, link, journal, &account));
        self.guests.insert(Arc::clone(&guest));
        guest
            .followers
            .spawn(Arc::clone(&self.activity).keep_sampling(Arc::clone(&guest), session.started_at));
        Ok(guest)
    }
}

#[derive(Debug)]
struct SessionOwner {
    metrics: Arc<Metrics>,
    issuer: Arc<TokenIssuer>,
    journal: Arc<Journal>,
    subject: TokenSubject,
}

impl Owner for SessionOwner {
    fn record(&self, connection: &Connection) {
        self.journal.add(connection);
        self.metrics.connection(connection);
    }

    fn issue_token(&self, audience: String) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { log_failure(self.issuer.forward_token(&self.subject, audience).await) })
    }
}

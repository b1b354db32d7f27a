//! Who may do what: teams, projects and keys, quotas, network rules and secrets, the audit log, events and webhooks.

mod access;
mod audit;
mod broadcast;
mod egress;
mod events;
mod quota;
mod receipts;
mod webhooks;

pub use access::actor::Actor;
pub use access::authenticate::Authenticator;
pub use access::issuer::Issuers;
pub use access::keys::Keys;
pub use access::lock::AccessLock;
pub use access::oidc::TokenVerifier;
pub use access::projects::Projects;
pub use access::teams::Teams;
pub use access::token::{admin_key_from, new_admin_key};
pub use audit::log::AuditLog;
pub use audit::trail::{Attempt, Auditor, Trail};
pub use broadcast::{Broadcast, LocalBroadcast};
pub use egress::issuer::{TokenIssuer, TokenSubject};
pub use egress::rules::EgressRules;
pub use events::{EventLog, Feed};
pub use quota::QuotaEnforcer;
pub use receipts::{Idempotency, PendingReceipt, Receipts, Repetition};
pub use webhooks::catalog::Webhooks;
pub use webhooks::sender::WebhookSender;

//! Removing what has outlived its use.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, clock, log_failure};
use forkyard_model::DAY;
use forkyard_storage::{ImageCatalog, Snapshots};
use forkyard_store::Store;
use forkyard_tenancy::{AuditLog, EventLog, QuotaEnforcer, Receipts};

use super::delete::Deleter;
use crate::locks::SandboxLocks;

pub const TIDY_INTERVAL: Duration = Duration::from_secs(600);
/// How long a sandbox that cannot be resumed stays on record after it stops.
const RETENTION: u64 = 14 * DAY;

#[derive(Debug, new)]
pub struct Janitor {
    store: Store,
    snapshots: Arc<Snapshots>,
    image_catalog: Arc<ImageCatalog>,
    quotas: Arc<QuotaEnforcer>,
    receipts: Arc<Receipts>,
    events: Arc<EventLog>,
    audit_log: Arc<AuditLog>,
    sandbox_locks: Arc<SandboxLocks>,
    deleter: Arc<Deleter>,
}

impl Janitor {
    /// Deletes expired snapshots, events, audit entries and receipts, abandoned sandboxes and unused images.
    pub async fn tidy(&self) -> Result<()> {
        let ago = |time| clock::for_expiry().saturating_sub(time);
        for snapshot in self.store.expired_snapshots(ago(0)).await? {
            log_failure(self.snapshots.delete_if_expired(&snapshot).await);
        }
        for sandbox in self.store.abandoned_sandboxes(ago(RETENTION)).await? {
            let Ok(mut locked) = self.sandbox_locks.lock_by_name(&sandbox.project, &sandbox.name).await
            else {
                continue;
            };
            if !sandbox.held
                && locked.sandbox.id == sandbox.id
                && locked.sandbox.updated_at == sandbox.updated_at
                && log_failure(self.deleter.delete_locked(&mut locked, false).await).is_some()
            {
                tracing::info!(
                    "the sandbox {} of {}, which could not resume, has expired",
                    sandbox.name,
                    sandbox.project
                );
            }
        }
        log_failure(self.image_catalog.collect().await);
        log_failure(self.events.expire().await);
        self.audit_log.expire().await;
        self.receipts.expire().await?;
        self.quotas.expire_starts().await
    }
}

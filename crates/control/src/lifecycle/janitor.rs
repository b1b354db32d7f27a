//! Removing what has outlived its use.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{Batch, Durability};
use forkyard_wire::DAY;

use crate::error::{Result, log_failure};
use crate::once::RECEIPT_LIFETIME;
use crate::{Control, clock};

const INTERVAL: Duration = Duration::from_secs(600);
/// How long a sandbox that cannot be resumed stays on record after it stops.
const RETENTION: u64 = 14 * DAY;

impl Control {
    /// Deletes expired snapshots, output and receipts, abandoned sandboxes and unused images, now and from time to time.
    pub async fn keep_tidy(self: &Arc<Self>) -> Infallible {
        loop {
            log_failure(self.tidy().await);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn tidy(self: &Arc<Self>) -> Result<()> {
        for snapshot in self.store.expired_snapshots(clock::now()).await? {
            log_failure(self.delete_snapshot_if_expired(&snapshot).await);
        }
        for sandbox in self.store.abandoned_sandboxes(clock::now().saturating_sub(RETENTION)).await? {
            let Ok(mut owned) = self.own_named(&sandbox.project, &sandbox.name).await else { continue };
            if !sandbox.held
                && owned.sandbox.id == sandbox.id
                && owned.sandbox.updated_at == sandbox.updated_at
            {
                log_failure(self.delete_owned(&mut owned, false).await);
            }
        }
        log_failure(self.collect_images().await);
        log_failure(self.expire_events().await);
        log_failure(self.expire_audit().await);
        self.sweep_output().await?;
        let receipts = Batch::new().remove_receipts_before(clock::now().saturating_sub(RECEIPT_LIFETIME));
        Ok(self.store.commit(receipts, Durability::Process).await?)
    }
}

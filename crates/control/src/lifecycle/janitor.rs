//! Removing what has outlived its use.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{Batch, Durability};
use forkyard_wire::DAY;

use crate::error::{Result, log_failure};
use crate::once::RECEIPT_LIFETIME;
use crate::quota::MINUTE;
use crate::{Control, clock};

pub const TIDY_INTERVAL: Duration = Duration::from_secs(600);
/// How long a sandbox that cannot be resumed stays on record after it stops.
const RETENTION: u64 = 14 * DAY;

impl Control {
    /// Deletes expired snapshots, output and receipts, abandoned sandboxes and unused images, now and from time to time.
    pub async fn keep_tidy(self: &Arc<Self>) -> Infallible {
        match &self.cluster {
            Some(cluster) => self.keep_node_tidy(cluster).await,
            None => {
                every(TIDY_INTERVAL, || async { self.tidy_records().await.and(self.sweep_output().await) })
                    .await
            }
        }
    }

    pub(crate) async fn tidy_records(self: &Arc<Self>) -> Result<()> {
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
        let ago = |time| clock::now().saturating_sub(time);
        let old =
            Batch::new().remove_receipts_before(ago(RECEIPT_LIFETIME)).remove_starts_before(ago(MINUTE));
        Ok(self.store.commit(old, Durability::Process).await?)
    }
}

pub async fn every<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) -> Infallible {
    loop {
        log_failure(work().await);
        tokio::time::sleep(pause).await;
    }
}

//! Removing what has outlived its use.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use forkyard_wire::DAY;

use super::clock_watch::ClockWatch;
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
        let tidy = async {
            match &self.cluster {
                Some(cluster) => self.keep_node_tidy(cluster).await,
                None => {
                    every(TIDY_INTERVAL, || async {
                        self.tidy_records().await.and(self.sweep_output().await)
                    })
                    .await
                }
            }
        };
        let watch = ClockWatch(self);
        tokio::join!(tidy, watch.run()).0
    }

    pub(crate) async fn tidy_records(self: &Arc<Self>) -> Result<()> {
        let ago = |time| clock::for_expiry().saturating_sub(time);
        for snapshot in self.store.expired_snapshots(ago(0)).await? {
            log_failure(self.delete_snapshot_if_expired(&snapshot).await);
        }
        for sandbox in self.store.abandoned_sandboxes(ago(RETENTION)).await? {
            let Ok(mut owned) = self.own_named(&sandbox.project, &sandbox.name).await else { continue };
            if !sandbox.held
                && owned.sandbox.id == sandbox.id
                && owned.sandbox.updated_at == sandbox.updated_at
                && log_failure(self.delete_owned(&mut owned, false).await).is_some()
            {
                tracing::info!(
                    "the sandbox {} of {}, which could not resume, has expired",
                    sandbox.name,
                    sandbox.project
                );
            }
        }
        log_failure(self.collect_images().await);
        log_failure(self.expire_events().await);
        let audit = self.store.remove_audit_before(ago(self.config.audit_retention), ago(0)).await;
        if let Some(count @ 1..) = log_failure(audit.map_err(Into::into)) {
            tracing::info!("{count} entries of the audit log have expired");
        }
        if self.cluster.is_none() {
            self.store.forget_unclaimed_before(ago(DAY)).await?;
        }
        self.store.remove_receipts_before(ago(RECEIPT_LIFETIME)).await?;
        Ok(self.store.remove_starts_before(clock::now().saturating_sub(MINUTE)).await?)
    }
}

pub async fn every<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) -> Infallible {
    loop {
        log_failure(work().await);
        tokio::time::sleep(pause).await;
    }
}

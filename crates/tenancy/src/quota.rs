//! What each project is using, and whether it may start more.
//!
//! A sandbox counts from before its boot until its session's end is on record. Checking and counting are
//! one step under the project's lock, so racing starts cannot together pass a quota, on one node or several.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{ClusterLocks, Result, clock};
use forkyard_model::{ApiError, Code, ProjectId, Quotas, SandboxId, Usage};
use forkyard_runtime::ThisHost;
use forkyard_storage::{HostDisk, StorageShares};
use forkyard_store::{Batch, Durability, ProjectRecord, SandboxRecord, StartRecord, Store};

const MINUTE: u64 = 60_000;
/// When a sandbox will stop is not known. The JavaScript clients wait this long and try again by themselves.
const WAIT_FOR_A_STOP: u64 = 2000;
#[derive(Debug, Default)]
struct QuotaUse {
    running: usize,
    vcpus: usize,
    /// The times of the last minute's, oldest first.
    starts: Vec<u64>,
}

impl QuotaUse {
    /// Whether `count` sandboxes with `vcpus` between them can start.
    fn allow(&self, quotas: Quotas, count: usize, vcpus: usize, now: u64) -> Result<(), ApiError> {
        check("runningSandboxes", quotas.running_sandboxes, self.running, count, |_| WAIT_FOR_A_STOP)?;
        check("vcpus", quotas.vcpus, self.vcpus, vcpus, |_| WAIT_FOR_A_STOP)?;
        let until_forgotten = |excess: usize| (self.starts[excess - 1] + MINUTE).saturating_sub(now);
        check("startsPerMinute", quotas.starts_per_minute, self.starts.len(), count, until_forgotten)
    }
}

/// `wait` says how long it is until so much of what is used has been given back.
fn check(
    name: &str,
    quota: Option<u32>,
    used: usize,
    asked: usize,
    wait: impl FnOnce(usize) -> u64,
) -> Result<(), ApiError> {
    let Some(quota) = quota.map(|quota| quota as usize).filter(|quota| used + asked > *quota) else {
        return Ok(());
    };
    // No wait helps a request that is too large by itself. Told a minute, the clients give up at once.
    let wait = if asked > quota { MINUTE } else { wait(used + asked - quota).clamp(1, MINUTE) };
    let refusal = Code::QuotaExceeded.because(format_args!(
        "The project's quota `{name}` is {quota}. It is using {used}, and this request needs {asked} more."
    ));
    Err(ApiError { retry_after_seconds: Some(wait.div_ceil(1000)), ..refusal })
}

#[derive(Debug, new)]
pub struct QuotaEnforcer {
    #[new(value = r#"ClusterLocks::new("quota", &store)"#)]
    counting: ClusterLocks<ProjectId>,
    store: Store,
    host: Arc<ThisHost>,
    shares: Arc<StorageShares>,
    disk: Arc<HostDisk>,
}

impl QuotaEnforcer {
    pub async fn usage(&self, project: &ProjectId) -> Result<Usage> {
        let QuotaUse { running, vcpus, starts } = self.usage_of(project, None).await?;
        let storage_bytes = self.shares.usage(project).await?;
        Ok(Usage { running_sandboxes: running, vcpus, starts_per_minute: starts.len(), storage_bytes })
    }

    /// Counts sandboxes of one project that are about to boot, or refuses them all. Whether or not they
    /// then do, the caller commits the batch that this gives. One that still runs takes its own place.
    pub async fn charge(&self, project: &ProjectRecord, sandboxes: &[SandboxRecord]) -> Result<Batch> {
        self.disk.admit().await?;
        self.shares.admit(project).await?;
        let mut starts: Vec<_> = sandboxes
            .iter()
            .map(|sandbox| StartRecord::new(sandbox, self.host.node(), clock::now()))
            .collect();
        if (Quotas { storage_bytes: None, ..project.quotas }) != Quotas::default() {
            let _turn = self.counting.exclusive(project.id.clone()).await;
            let vcpus = sandboxes.iter().map(|sandbox| sandbox.settings.vcpus as usize).sum();
            let used = self.usage_of(&project.id, sandboxes.first().map(|sandbox| &sandbox.id)).await?;
            used.allow(project.quotas, starts.len(), vcpus, clock::now())?;
            self.store.commit(starts.iter().fold(Batch::new(), Batch::put), Durability::Process).await?;
        }
        starts.iter_mut().for_each(|start| start.booting = false);
        Ok(starts.iter().fold(Batch::new(), Batch::put))
    }

    async fn usage_of(&self, project: &ProjectId, except: Option<&SandboxId>) -> Result<QuotaUse> {
        let [running, vcpus] =
            self.store.running(project, except).await?.map(|sum| usize::try_from(sum).unwrap_or(usize::MAX));
        let starts = self.store.starts_since(project, clock::now().saturating_sub(MINUTE)).await?;
        Ok(QuotaUse { running, vcpus, starts: starts.iter().map(|start| start.created_at).collect() })
    }

    /// Forgets the starts that no longer count.
    pub async fn expire_starts(&self) -> Result<()> {
        Ok(self.store.remove_starts_before(clock::now().saturating_sub(MINUTE)).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_wait_is_the_shortest_that_works() {
        let quotas = Quotas { starts_per_minute: Some(3), ..Quotas::default() };
        let used = QuotaUse { starts: vec![0, 10_000, 20_000], ..QuotaUse::default() };
        let wait = |count, now| used.allow(quotas, count, count, now).unwrap_err().retry_after_seconds;
        assert_eq!(
            [wait(1, 30_000), wait(2, 30_000), wait(1, 59_999), wait(4, 30_000)],
            [30, 40, 1, 60].map(Some)
        );
    }
}

//! What each project is using, and whether it may start more.
//!
//! A sandbox counts from before its boot until its session's end is on record. Checking and counting are
//! one step under the project's lock, so racing starts cannot together pass a quota, on one node or several.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use forkyard_store::{Batch, Durability, Project, SandboxRecord, StartRecord};
use forkyard_wire::{ApiError, Code, ProjectId, Quotas, SandboxId, Usage};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Result;
use crate::locks::lock;
use crate::{Control, clock};

pub const MINUTE: u64 = 60_000;
/// When a sandbox will stop is not known. The JavaScript clients wait this long and try again by themselves.
const WAIT_FOR_A_STOP: u64 = 2000;
/// A tool sandbox takes a slot for as long as its caller dawdles, and all projects share the slots.
const MAX_TOOLS: usize = 64;

#[derive(Debug, Default)]
pub struct ToolTurns(Mutex<HashMap<ProjectId, Arc<Semaphore>>>);

impl ToolTurns {
    /// Waits until the project may run one more tool sandbox.
    pub async fn take(&self, project: &ProjectId) -> OwnedSemaphorePermit {
        let turns = Arc::clone(
            lock(&self.0).entry(project.clone()).or_insert_with(|| Semaphore::new(MAX_TOOLS).into()),
        );
        turns.acquire_owned().await.expect("the semaphore is never closed")
    }
}

#[derive(Debug, Default)]
struct Account {
    running: usize,
    vcpus: usize,
    /// The times of the last minute's, oldest first.
    starts: Vec<u64>,
}

impl Account {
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

impl Control {
    pub(crate) async fn project_usage(&self, project: &ProjectId) -> Result<Usage> {
        let Account { running, vcpus, starts } = self.account(project, None).await?;
        let storage_bytes = self.storage.usage(project).await?;
        Ok(Usage { running_sandboxes: running, vcpus, starts_per_minute: starts.len(), storage_bytes })
    }

    /// Counts sandboxes of one project that are about to boot, or refuses them all. Whether or not they
    /// then do, the caller commits the batch that this gives. One that still runs takes its own place.
    pub(crate) async fn charge(&self, project: &Project, sandboxes: &[SandboxRecord]) -> Result<Batch> {
        self.admit().await?;
        self.storage.admit(project).await?;
        let mut starts: Vec<_> =
            sandboxes.iter().map(|sandbox| StartRecord::new(sandbox, self.node(), clock::now())).collect();
        if (Quotas { storage_bytes: None, ..project.quotas }) != Quotas::default() {
            let _turn = self.quota_locks.exclusive(project.id.clone()).await;
            let vcpus = sandboxes.iter().map(|sandbox| sandbox.settings.vcpus as usize).sum();
            let account = self.account(&project.id, sandboxes.first().map(|sandbox| &sandbox.id)).await?;
            account.allow(project.quotas, starts.len(), vcpus, clock::now())?;
            self.store.commit(starts.iter().fold(Batch::new(), Batch::put), Durability::Process).await?;
        }
        starts.iter_mut().for_each(|start| start.booting = false);
        Ok(starts.iter().fold(Batch::new(), Batch::put))
    }

    async fn account(&self, project: &ProjectId, except: Option<&SandboxId>) -> Result<Account> {
        let [running, vcpus] =
            self.store.running(project, except).await?.map(|sum| usize::try_from(sum).unwrap_or(usize::MAX));
        let starts = self.store.starts_since(project, clock::now().saturating_sub(MINUTE)).await?;
        Ok(Account { running, vcpus, starts: starts.iter().map(|start| start.created_at).collect() })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_advised_wait_is_the_shortest_that_works() {
        let quotas = Quotas { starts_per_minute: Some(3), ..Quotas::default() };
        let account = Account { starts: vec![0, 10_000, 20_000], ..Account::default() };
        let wait = |count, now| account.allow(quotas, count, count, now).unwrap_err().retry_after_seconds;
        assert_eq!(
            [wait(1, 30_000), wait(2, 30_000), wait(1, 59_999), wait(4, 30_000)],
            [30, 40, 1, 60].map(Some)
        );
    }

    #[test]
    fn a_project_with_all_its_tools_running_holds_up_only_itself() {
        let (tools, busy) = (ToolTurns::default(), ProjectId::random());
        let turn = |project: &ProjectId| tools.take(project).now_or_never();
        let mut turns: Vec<_> = (0..MAX_TOOLS).map(|_| turn(&busy).unwrap()).collect();
        assert!(turn(&busy).is_none());
        assert!(turn(&ProjectId::random()).is_some());
        drop(turns.pop());
        assert!(turn(&busy).is_some());
    }
}

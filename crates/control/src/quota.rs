//! What each project is using, and whether it may start more.
//!
//! A sandbox counts from before its boot until its session has been discarded, both of which happen under
//! its lock. Checking and counting are one step, so racing starts cannot together pass a quota. The counts
//! live in memory, and start-up rebuilds them from the sessions on record.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use forkyard_store::{Project, SandboxRecord, SessionRecord};
use forkyard_wire::{ApiError, Code, ProjectId, Quotas, SandboxId, Usage};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Result;
use crate::locks::lock;
use crate::{Control, clock};

const MINUTE: u64 = 60_000;
/// When a sandbox will stop is not known. The JavaScript clients wait this long and try again by themselves.
const WAIT_FOR_A_STOP: u64 = 2000;
/// A tool sandbox takes a slot for as long as its caller dawdles, and all projects share the slots.
const MAX_TOOLS: usize = 64;

#[derive(Debug, Default)]
pub struct Ledger(Mutex<HashMap<ProjectId, Account>>);

#[derive(Debug, Default)]
struct Account {
    /// Each with its vCPUs.
    running: HashMap<SandboxId, usize>,
    vcpus: usize,
    /// Their times, oldest first.
    starts: VecDeque<u64>,
    tools: Turns,
}

#[derive(Debug)]
struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_TOOLS)))
    }
}

impl Ledger {
    pub fn usage(&self, project: &ProjectId, now: u64) -> Usage {
        lock(&self.0).get_mut(project).map(|account| account.usage(now)).unwrap_or_default()
    }

    /// Does nothing for a sandbox that is not counted.
    pub fn release(&self, project: &ProjectId, sandbox: &SandboxId) {
        self.with(project, |account| account.release(sandbox));
    }

    /// Waits until the project may run one more tool sandbox.
    pub async fn tool_turn(&self, project: &ProjectId) -> OwnedSemaphorePermit {
        let turns = self.with(project, |account| Arc::clone(&account.tools.0));
        turns.acquire_owned().await.expect("the semaphore is never closed")
    }

    fn with<T>(&self, project: &ProjectId, action: impl FnOnce(&mut Account) -> T) -> T {
        action(lock(&self.0).entry(project.clone()).or_default())
    }
}

impl Account {
    fn usage(&mut self, now: u64) -> Usage {
        self.starts.drain(..self.starts.partition_point(|start| start + MINUTE <= now));
        Usage {
            running_sandboxes: self.running.len(),
            vcpus: self.vcpus,
            starts_per_minute: self.starts.len(),
        }
    }

    /// Whether the sandboxes, each with its vCPUs, can start. Any that runs is taken to stop first.
    fn allow(&mut self, quotas: Quotas, sandboxes: &[(SandboxId, u32)], now: u64) -> Result<(), ApiError> {
        let (mut used, count) = (self.usage(now), sandboxes.len());
        for freed in sandboxes.iter().filter_map(|(sandbox, _)| self.running.get(sandbox)) {
            used.running_sandboxes -= 1;
            used.vcpus -= *freed;
        }
        let vcpus = sandboxes.iter().map(|(_, vcpus)| *vcpus as usize).sum();
        check("runningSandboxes", quotas.running_sandboxes, used.running_sandboxes, count, |_| {
            WAIT_FOR_A_STOP
        })?;
        check("vcpus", quotas.vcpus, used.vcpus, vcpus, |_| WAIT_FOR_A_STOP)?;
        let until_forgotten = |excess: usize| self.starts[excess - 1] + MINUTE - now;
        check("startsPerMinute", quotas.starts_per_minute, used.starts_per_minute, count, until_forgotten)
    }

    /// Counts all of the sandboxes, or none.
    fn charge(&mut self, quotas: Quotas, sandboxes: Vec<(SandboxId, u32)>, now: u64) -> Result<(), ApiError> {
        self.allow(quotas, &sandboxes, now)?;
        for (sandbox, vcpus) in sandboxes {
            self.hold(sandbox, vcpus);
            // The clock can step back, and the times must stay in order.
            self.starts.push_back(self.starts.back().map_or(now, |last| now.max(*last)));
        }
        Ok(())
    }

    fn hold(&mut self, sandbox: SandboxId, vcpus: u32) {
        self.release(&sandbox);
        self.running.insert(sandbox, vcpus as usize);
        self.vcpus += vcpus as usize;
    }

    fn release(&mut self, sandbox: &SandboxId) {
        self.vcpus -= self.running.remove(sandbox).unwrap_or_default();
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
    let wait = if asked > quota { MINUTE } else { wait(used + asked - quota) };
    let refusal = Code::QuotaExceeded.because(format_args!(
        "The project's quota `{name}` is {quota}. It is using {used}, and this request needs {asked} more."
    ));
    Err(ApiError { retry_after_seconds: Some(wait.div_ceil(1000)), ..refusal })
}

impl Control {
    /// Counts sandboxes of one project that are about to boot, or refuses them all.
    pub(crate) fn charge(&self, project: &Project, sandboxes: &[SandboxRecord]) -> Result<()> {
        let asked = sandboxes.iter().map(|sandbox| (sandbox.id.clone(), sandbox.settings.vcpus)).collect();
        Ok(self.ledger.with(&project.id, |account| account.charge(project.quotas, asked, clock::now()))?)
    }

    /// Refuses, before a running sandbox is stopped, if it could not start again. It reserves nothing.
    pub(crate) async fn allow_restart(&self, sandbox: &SandboxRecord) -> Result<()> {
        let quotas = self.project_record(&sandbox.project).await?.quotas;
        let asked = [(sandbox.id.clone(), sandbox.settings.vcpus)];
        Ok(self.ledger.with(&sandbox.project, |account| account.allow(quotas, &asked, clock::now()))?)
    }

    pub(crate) async fn recover_ledger(&self, unfinished: &[SessionRecord]) -> Result<()> {
        for session in unfinished {
            self.ledger
                .with(&session.project, |account| account.hold(session.sandbox.clone(), session.vcpus));
        }
        for project in self.store.all::<Project>().await? {
            let recent = self.store.sessions_since(&project.id, clock::now().saturating_sub(MINUTE)).await?;
            let starts = recent.iter().map(|session| session.created_at).collect();
            self.ledger.with(&project.id, |account| account.starts = starts);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn sandboxes(count: usize) -> Vec<(SandboxId, u32)> {
        (0..count).map(|_| (SandboxId::random(), 2)).collect()
    }

    #[test]
    fn the_advised_wait_is_the_shortest_that_works() {
        let quotas = Quotas { starts_per_minute: Some(3), ..Quotas::default() };
        let mut account = Account::default();
        for now in [0, 10_000, 20_000] {
            account.charge(quotas, sandboxes(1), now).unwrap();
        }
        assert_eq!(account.charge(quotas, sandboxes(2), 30_000).unwrap_err().retry_after_seconds, Some(40));
        assert_eq!(account.charge(quotas, sandboxes(2), 69_999).unwrap_err().retry_after_seconds, Some(1));
        account.charge(quotas, sandboxes(2), 70_000).unwrap();
    }

    #[test]
    fn a_project_with_all_its_tools_running_holds_up_only_itself() {
        let (ledger, busy) = (Ledger::default(), ProjectId::random());
        let turn = |project: &ProjectId| ledger.tool_turn(project).now_or_never();
        let mut turns: Vec<_> = (0..MAX_TOOLS).map(|_| turn(&busy).unwrap()).collect();
        assert!(turn(&busy).is_none());
        assert!(turn(&ProjectId::random()).is_some());
        drop(turns.pop());
        assert!(turn(&busy).is_some());
    }

    #[test]
    fn a_refusal_counts_nothing_and_a_release_counts_once() {
        let quotas = Quotas { vcpus: Some(5), ..Quotas::default() };
        let (mut account, running) = (Account::default(), sandboxes(2));
        account.charge(quotas, sandboxes(3), 0).unwrap_err();
        assert_eq!(account.usage(0), Usage::default());
        account.charge(quotas, running.clone(), 0).unwrap();
        account.release(&running[0].0);
        account.release(&running[0].0);
        assert_eq!(account.usage(0), Usage { running_sandboxes: 1, vcpus: 2, starts_per_minute: 2 });
    }
}

//! Room for the copy of a guest's memory that saving or restoring it takes. In the clear it may touch no disk.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use derive_new::new;
use forkyard_common::{Result, lock};
use forkyard_model::{MIB, ProjectId};
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::memory::MonitorRequest;
use forkyard_runtime::KeeperClient;
use forkyard_store::SessionRecord;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::in_time;

/// For each project. Each keeps up to four processors busy.
const LOANS_AT_ONCE: usize = 2;
/// For the engine's own state, and the work of writing it down.
const ALLOWANCE: u64 = 256 * MIB;

#[derive(Debug, new)]
pub struct MemoryLoans {
    keeper: Arc<KeeperClient>,
    max_processes: u32,
    #[new(default)]
    turns: Mutex<HashMap<ProjectId, Arc<Semaphore>>>,
    /// What the host may not show as used yet.
    #[new(default)]
    promised: AtomicU64,
}

#[derive(Debug)]
pub struct MemoryLoan<'a> {
    promised: &'a AtomicU64,
    bytes: u64,
    _turn: OwnedSemaphorePermit,
}

impl MemoryLoans {
    /// Waits for the project's turn, and refuses unless the host has room for that much more.
    pub async fn admit(&self, project: &ProjectId, bytes: u64) -> Result<MemoryLoan<'_>> {
        let turns = Arc::clone(
            lock(&self.turns).entry(project.clone()).or_insert_with(|| Semaphore::new(LOANS_AT_ONCE).into()),
        );
        let _turn = turns.acquire_owned().await.expect("the semaphore is never closed");
        let others = self.promised.fetch_add(bytes, Ordering::Relaxed);
        let loan = MemoryLoan { promised: &self.promised, bytes, _turn };
        self.keeper.admit_memory(project, others + bytes).await.map(|()| loan)
    }

    pub async fn lend(&self, session: &SessionRecord, bytes: u64) -> Result<()> {
        self.keeper.slot(session.slot).lend_memory(self.limits_of(session), bytes + ALLOWANCE).await
    }

    /// Waits until the monitor has finished, and so the guest runs. The slot must not be paused.
    pub async fn take_back(&self, session: &SessionRecord) -> Result<()> {
        let slot = self.keeper.slot(session.slot);
        if let Some(mut monitor) = slot.monitor().await? {
            // One that has not finished by then loses the loan all the same.
            let _ = in_time(monitor.ask(&MonitorRequest::Ping)).await;
        }
        slot.lend_memory(self.limits_of(session), 0).await
    }

    fn limits_of(&self, session: &SessionRecord) -> Limits {
        Limits { vcpus: session.vcpus, memory_bytes: session.memory_bytes, processes: self.max_processes }
    }
}

impl Drop for MemoryLoan<'_> {
    fn drop(&mut self) {
        self.promised.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

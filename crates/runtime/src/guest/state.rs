//! What the server holds for one running session.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use forkyard_common::{Error, Result};
use forkyard_gateway::Link;
use forkyard_model::{ApiError, Code, Engine, ProjectId, SessionId, StopReason};
use forkyard_protocol::Slot;
use forkyard_share::BudgetAccount;
use forkyard_store::SessionRecord;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio_util::task::TaskTracker;

use super::ingress::Visitors;
use super::journal::Journal;
use super::readings::Readings;
use crate::agent::{AgentClient, AgentError};
use crate::command::running::RunningCommands;
use crate::usage::{GuestUse, UseGuard};

#[derive(Debug)]
pub struct Guest {
    pub id: SessionId,
    pub project: ProjectId,
    pub sandbox_name: String,
    pub slot: Slot,
    pub engine: Engine,
    pub cwd: String,
    pub idle_cpu_ms: u64,
    pub agent: AgentClient,
    pub link: Link,
    pub journal: Arc<Journal>,
    /// Only ever moves later, unless the clock is set.
    deadline: AtomicU64,
    /// Set once a stop has begun.
    pub stop: OnceLock<StopReason>,
    /// Shared by calls that must not be repeated, so that a stop lets them learn their outcome.
    pub gate: RwLock<()>,
    pub commands: RunningCommands,
    /// One task for each command, and one that samples the usage.
    pub followers: TaskTracker,

    pub visitors: Visitors,

    pub readings: Readings,
    pub usage: GuestUse,
}

impl Guest {
    pub fn new(
        session: &SessionRecord,
        agent: AgentClient,
        link: Link,
        journal: Arc<Journal>,
        project: &BudgetAccount,
    ) -> Self {
        Self {
            id: session.id.clone(),
            project: session.project.clone(),
            sandbox_name: session.sandbox_name.clone(),
            slot: session.slot,
            engine: session.engine,
            cwd: session.machine.cwd.clone(),
            idle_cpu_ms: session.idle_cpu_ms,
            agent,
            link,
            journal,
            deadline: AtomicU64::new(session.deadline()),
            stop: OnceLock::new(),
            gate: RwLock::new(()),
            commands: RunningCommands::new(project),
            followers: TaskTracker::new(),

            visitors: Visitors::default(),

            readings: Readings::default(),
            usage: GuestUse::new(session.state.paused_at().is_some()),
        }
    }

    pub fn deadline(&self) -> u64 {
        self.deadline.load(Ordering::Relaxed)
    }

    pub fn postpone(&self, deadline: u64) {
        self.deadline.fetch_max(deadline, Ordering::Relaxed);
    }

    pub fn set_deadline(&self, deadline: u64) {
        self.deadline.store(deadline, Ordering::Relaxed);
    }

    pub fn is_running(&self) -> bool {
        self.stop.get().is_none() && !self.agent.closed().is_cancelled()
    }

    /// For a caller who only looks, and so neither wakes the guest nor puts off its idle pause.
    pub fn look(&self) -> Result<UseGuard> {
        let paused =
            || Code::Conflict.because(format_args!("'{}' is paused. Resume it first.", self.sandbox_name));
        Ok(self.usage.chore().ok_or_else(paused)?)
    }

    /// Holds off a stop, or refuses if one has begun.
    pub async fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let pass = self.gate.read().await;
        if self.is_running() { Ok(pass) } else { Err(stopping(self.stop.get().copied()).into()) }
    }

    /// Explains the failure of a call that is safe to repeat. If a stop cut it short, the answer is
    /// the one that makes clients resume and repeat it.
    pub fn explain(&self, error: AgentError) -> Error {
        if self.is_running() { ApiError::from(error) } else { stopping(self.stop.get().copied()) }.into()
    }
}

pub fn stopping(reason: Option<StopReason>) -> ApiError {
    match reason {
        Some(StopReason::Snapshot) => Code::SandboxSnapshotting.because("The sandbox is being snapshotted."),
        _ => Code::SandboxStopping.because("The sandbox is stopping."),
    }
}

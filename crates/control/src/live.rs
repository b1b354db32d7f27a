//! A session that has an agent, and the way in for calls that need one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use forkyard_gateway::Link;
use forkyard_protocol::Slot;
use forkyard_share::{Account, Charge};
use forkyard_store::{Project, SessionRecord};
use forkyard_wire::{ApiError, Code, CommandId, Engine, ProjectId, SessionId, StopReason};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio_util::task::TaskTracker;

use crate::Control;
use crate::agent::{Agent, Trouble};
use crate::command::CommandHandle;
use crate::costs::{self, no_capacity};
use crate::egress::Journal;
use crate::error::{Error, Result, refuse};
use crate::ingress::Ingress;
use crate::locks::lock;
use crate::readings::Readings;

#[derive(Debug)]
pub struct Live {
    pub id: SessionId,
    pub project: ProjectId,
    pub sandbox_name: String,
    pub slot: Slot,
    pub engine: Engine,
    pub cwd: String,
    pub idle_cpu_ms: u64,
    pub agent: Agent,
    pub link: Link,
    pub journal: Arc<Journal>,
    /// Only ever moves later.
    deadline: AtomicU64,
    /// Set once a stop has begun.
    pub stop: OnceLock<StopReason>,
    /// Shared by calls that must not be repeated, so that a stop lets them learn their outcome.
    pub gate: RwLock<()>,
    /// The commands whose end is not on record yet.
    pub commands: Mutex<HashMap<CommandId, CommandHandle>>,
    /// One task for each of those, and one that samples the usage.
    pub followers: TaskTracker,
    pub output_bytes: AtomicU64,
    /// When a command last ended.
    pub last_command_end: AtomicU64,
    pub ingress: Ingress,
    /// Pays for the commands.
    account: Account,
    pub readings: Readings,
}

impl Live {
    pub fn new(
        session: &SessionRecord,
        agent: Agent,
        link: Link,
        journal: Arc<Journal>,
        project: &Account,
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
            commands: Mutex::default(),
            followers: TaskTracker::new(),
            output_bytes: AtomicU64::new(0),
            last_command_end: AtomicU64::new(0),
            ingress: Ingress::default(),
            account: project.part("commands"),
            readings: Readings::default(),
        }
    }

    /// Refuses a command if the project is at its share, or else holds its room while it starts.
    pub fn admit_command(&self, args: &[String]) -> Result<Charge> {
        Ok(self.account.take(costs::command(args)).map_err(no_capacity)?)
    }

    /// Counts a command that runs.
    pub fn count_command(&self, args: &[String]) -> Charge {
        self.account.assume(costs::command(args))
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

    /// Holds off a stop, or refuses if one has begun.
    pub async fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let pass = self.gate.read().await;
        if self.is_running() { Ok(pass) } else { Err(stopping(self.stop.get().copied()).into()) }
    }

    /// Explains the failure of a call that is safe to repeat. If a stop cut it short, the answer is
    /// the one that makes clients resume and repeat it.
    pub fn explain(&self, trouble: Trouble) -> Error {
        if self.is_running() { ApiError::from(trouble) } else { stopping(self.stop.get().copied()) }.into()
    }
}

fn stopping(reason: Option<StopReason>) -> ApiError {
    match reason {
        Some(StopReason::Snapshot) => Code::SandboxSnapshotting.because("The sandbox is being snapshotted."),
        _ => Code::SandboxStopping.because("The sandbox is stopping."),
    }
}

impl Control {
    pub(crate) fn live(&self, id: &SessionId) -> Option<Arc<Live>> {
        lock(&self.live).get(id).cloned()
    }

    /// The project's session if it is running, or else the refusal that its state calls for.
    pub(crate) async fn running(&self, project: &Project, id: &SessionId) -> Result<Arc<Live>> {
        if let Some(live) = self.live(id).filter(|live| live.project == project.id && live.is_running()) {
            return Ok(live);
        }
        let session = self.session_record(project, id).await?;
        self.require_here(&session)?;
        let reason = session.stop.map(|stop| stop.reason);
        if session.stopped.is_none() {
            return Err(stopping(reason).into());
        }
        let why = match reason {
            Some(StopReason::Timeout) => " at its timeout",
            Some(StopReason::Exited) => " because its processes died",
            Some(StopReason::Memory) => " for want of memory",
            _ => "",
        };
        refuse(Code::SandboxStopped, format_args!("The sandbox has stopped{why}."))
    }

    /// For calls that come with no project: the session if it is running. Another node's sends the request there.
    pub(crate) async fn if_running(&self, id: &SessionId) -> Result<Option<Arc<Live>>> {
        let live = self.live(id);
        if live.is_none() && self.cluster.is_some() {
            self.store.get(id).await?.iter().try_for_each(|session| self.require_here(session))?;
        }
        Ok(live.filter(|live| live.is_running()))
    }

    pub(crate) async fn session_record(&self, project: &Project, id: &SessionId) -> Result<SessionRecord> {
        match self.store.get::<SessionRecord>(id).await? {
            Some(session) if session.project == project.id => Ok(session),
            _ => refuse(Code::NotFound, format_args!("There is no session {id}.")),
        }
    }
}

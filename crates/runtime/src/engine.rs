//! What the server does differently for each engine. Nothing else in it asks which engine a guest has.
//!
//! An engine is only ever exchanged for a stronger one: a sandbox keeps its own when the project's
//! default changes, and is raised to the project's minimum when it next starts.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use forkyard_common::Result;
use forkyard_model::{ApiError, Engine};
use forkyard_protocol::Slot;
use forkyard_protocol::engine::Kernel;

use crate::agent::{AgentClient, AgentError};
use crate::keeper::KeeperClient;

/// The longest that a guest can put off its own stop or snapshot.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

#[async_trait]
pub trait EngineDriver: Debug + Send + Sync {
    /// What the keeper launches, if it is not a plain container.
    fn kernel(&self) -> Option<Kernel>;

    /// Whether the guest has a kernel of its own, which holds writes back until it is asked to flush them.
    fn has_own_kernel(&self) -> bool {
        self.kernel().is_some()
    }

    /// Whether a snapshot can keep the guest's memory.
    fn saves_memory(&self) -> bool {
        self.kernel() == Some(Kernel::Gvisor)
    }

    /// Whether the host's count of processes is the guest's.
    fn shows_processes(&self) -> bool;

    /// Refuses an engine that this host lacks. `field` is where the caller named it.
    async fn require_installed(&self, keeper: &KeeperClient, field: &str) -> Result<()>;

    /// Has the guest hand its writes to the host, where a snapshot can see them.
    async fn flush(&self, agent: &AgentClient) -> Result<()>;

    /// Whether a guest that died did so at its memory limit. Its slot must not have been halted yet.
    async fn died_at_memory_limit(&self, keeper: &KeeperClient, slot: Slot) -> bool;
}

pub fn driver_of(engine: Engine) -> &'static dyn EngineDriver {
    match engine {
        Engine::Container => &HostKernel,
        Engine::Gvisor => &GuestKernel { kernel: Kernel::Gvisor, shows_processes: true },
        Engine::Microvm => &GuestKernel { kernel: Kernel::Microvm, shows_processes: false },
    }
}

pub fn require_at_least(minimum: Engine, field: &str, engine: Engine) -> Result<(), ApiError> {
    if engine < minimum {
        return Err(ApiError::invalid(
            field,
            format_args!("`{engine}` is weaker than the project's minimum, `{minimum}`"),
        ));
    }
    Ok(())
}

#[derive(Debug)]
struct HostKernel;

#[async_trait]
impl EngineDriver for HostKernel {
    fn kernel(&self) -> Option<Kernel> {
        None
    }

    fn shows_processes(&self) -> bool {
        true
    }

    async fn require_installed(&self, _: &KeeperClient, _: &str) -> Result<()> {
        Ok(())
    }

    async fn flush(&self, _: &AgentClient) -> Result<()> {
        Ok(())
    }

    /// Its agent is outside the limit, so only commands die there.
    async fn died_at_memory_limit(&self, _: &KeeperClient, _: Slot) -> bool {
        false
    }
}

#[derive(Debug)]
struct GuestKernel {
    kernel: Kernel,
    shows_processes: bool,
}

#[async_trait]
impl EngineDriver for GuestKernel {
    fn kernel(&self) -> Option<Kernel> {
        Some(self.kernel)
    }

    fn shows_processes(&self) -> bool {
        self.shows_processes
    }

    async fn require_installed(&self, keeper: &KeeperClient, field: &str) -> Result<()> {
        keeper.find_engine(field, self.kernel).await
    }

    async fn flush(&self, agent: &AgentClient) -> Result<()> {
        let flushed = tokio::time::timeout(FLUSH_TIMEOUT, agent.flush()).await;
        match flushed.unwrap_or_else(|late| Err(AgentError::silent(late))) {
            // Its kernel has gone, and what it held with it.
            Err(_) if agent.closed().is_cancelled() => Ok(()),
            flushed => Ok(flushed.map_err(ApiError::from)?),
        }
    }

    async fn died_at_memory_limit(&self, keeper: &KeeperClient, slot: Slot) -> bool {
        keeper.memory_kills(slot).await.is_ok_and(|kills| kills > 0)
    }
}

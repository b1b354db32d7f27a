//! Choosing engines, and what a session needs when its kernel is not the host's.
//!
//! An engine is only ever exchanged for a stronger one: a sandbox keeps its own when the project's
//! default changes, and is raised to the project's minimum when it next starts.

use std::time::Duration;

use forkyard_protocol::Slot;
use forkyard_protocol::engine::Kernel;
use forkyard_protocol::sharing::Resource;
use forkyard_store::{Act, Project};
use forkyard_wire::{ApiError, Engine, ProjectId, ProjectRequest, SessionId, StopReason};

use crate::Control;
use crate::agent::Trouble;
use crate::error::{Result, log_failure};
use crate::locks::lock;

/// The longest that a guest can put off its own stop or snapshot.
const FLUSH_PATIENCE: Duration = Duration::from_secs(30);

pub fn kernel(engine: Engine) -> Option<Kernel> {
    match engine {
        Engine::Container => None,
        Engine::Gvisor => Some(Kernel::Gvisor),
        Engine::Microvm => Some(Kernel::Microvm),
    }
}

impl Control {
    /// Refuses a caller's choice if the project or this host does not allow it.
    pub(crate) async fn admit_engine(&self, project: &ProjectId, engine: Engine) -> Result<()> {
        require_at_least(self.project_record(project).await?.minimum_engine, "__engine", engine)?;
        self.find_engine("__engine", engine).await
    }

    pub(crate) async fn choose_engines(&self, project: &mut Project, request: ProjectRequest) -> Result<()> {
        if let Some(minimum) = request.minimum_engine {
            self.find_engine("minimumEngine", minimum).await?;
            (project.minimum_engine, project.default_engine) = (minimum, project.default_engine.max(minimum));
        }
        if let Some(default) = request.default_engine {
            require_at_least(project.minimum_engine, "defaultEngine", default)?;
            self.find_engine("defaultEngine", default).await?;
            project.default_engine = default;
        }
        Ok(())
    }

    async fn find_engine(&self, field: &str, engine: Engine) -> Result<()> {
        match kernel(engine) {
            Some(kernel) => self.keeper.find_engine(field, kernel).await,
            None => Ok(()),
        }
    }

    /// Has a guest's own kernel hand its writes to the host, where a snapshot can see them.
    pub(crate) async fn flush(&self, session: &SessionId) -> Result<()> {
        let Some(live) = self.live(session).filter(|live| live.engine != Engine::Container) else {
            return Ok(());
        };
        let flushed = tokio::time::timeout(FLUSH_PATIENCE, live.agent.flush()).await;
        match flushed.unwrap_or_else(|late| Err(Trouble::silent(late))) {
            // Its kernel has gone, and what it held with it.
            Err(_) if live.agent.closed().is_cancelled() => Ok(()),
            flushed => Ok(flushed.map_err(ApiError::from)?),
        }
    }

    /// Why a session's agent went away unasked. The slot must not have been halted yet.
    pub(crate) async fn cause_of_death(&self, engine: Engine, slot: Slot) -> StopReason {
        if let Some(eviction) = log_failure(self.keeper.eviction(slot).await).flatten() {
            let live = lock(&self.live).values().find(|live| live.slot == slot).cloned();
            if let Some(live) = live {
                self.note(&live.id, Act::Eviction(eviction)).await;
            }
            return if eviction.resource == Resource::Memory {
                StopReason::Memory
            } else {
                StopReason::Exited
            };
        }
        let starved =
            engine != Engine::Container && self.keeper.memory_kills(slot).await.is_ok_and(|kills| kills > 0);
        if starved { StopReason::Memory } else { StopReason::Exited }
    }
}

fn require_at_least(minimum: Engine, field: &str, engine: Engine) -> Result<(), ApiError> {
    if engine < minimum {
        return Err(ApiError::invalid(
            field,
            format_args!("`{engine}` is weaker than the project's minimum, `{minimum}`"),
        ));
    }
    Ok(())
}

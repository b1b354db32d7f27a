//! Which sandboxes can have their memory saved, and which can start from it.

use forkyard_model::{ApiError, Engine};
use forkyard_runtime::driver_of;
use forkyard_store::{Mounts, ProjectRecord, SandboxSettings, SavedMemory, SessionRecord};

use crate::limits::SandboxLimits;

/// Refuses, by name, a sandbox whose memory cannot be kept.
pub fn require_saveable(engine: Engine, has_drives: bool) -> Result<(), ApiError> {
    if !driver_of(engine).saves_memory() {
        return Err(ApiError::unsupported(
            "__memory",
            format_args!("the engine `{engine}` cannot keep memory, and only `gvisor` can"),
        ));
    }
    if has_drives {
        return Err(ApiError::unsupported(
            "__memory",
            "a drive's files could change beneath the processes that have them open",
        ));
    }
    Ok(())
}

/// The size of the session that memory comes from, whether or not it has been saved yet.
#[derive(Clone, Copy, Debug)]
pub struct SessionSize {
    vcpus: u32,
    memory_bytes: u64,
}

impl SessionSize {
    pub fn of_saved(saved: &SavedMemory) -> Self {
        Self { vcpus: saved.vcpus, memory_bytes: saved.memory_limit }
    }

    pub fn of_running(session: &SessionRecord) -> Result<Self, ApiError> {
        require_saveable(session.engine, !session.drives.is_empty())?;
        Ok(Self { vcpus: session.vcpus, memory_bytes: session.memory_bytes })
    }

    /// Says why not, if a sandbox of these settings could not start from the memory.
    pub fn require_fit(
        self,
        limits: &SandboxLimits,
        project: &ProjectRecord,
        settings: &SandboxSettings,
        mounts: &Mounts,
    ) -> Result<(), String> {
        let (engine, vcpus) = (settings.engine.max(project.minimum_engine), settings.vcpus);
        if !driver_of(engine).saves_memory() {
            Err(format!("it needs the engine `gvisor`, not `{engine}`"))
        } else if vcpus != self.vcpus {
            Err(format!("its number of vCPUs is {}, not {vcpus}", self.vcpus))
        } else if limits.memory_of(vcpus) < self.memory_bytes {
            Err("this server gives each vCPU less memory than it had".to_owned())
        } else if !mounts.is_empty() {
            Err("it cannot be used with a drive mounted".to_owned())
        } else {
            Ok(())
        }
    }
}

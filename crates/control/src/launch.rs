//! Starting a guest, whether for a session or in advance of one.

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{Launch, Limits, VolumeKind};
use forkyard_store::Machine;
use forkyard_wire::{Engine, ImageId, SessionId};

use crate::agent::Agent;
use crate::error::{During, Result, log_failure};
use crate::fail_point::fail_point;
use crate::keeper::volume;
use crate::{Control, engines};

/// All that two guests with empty disks and no drives can differ in, until they are given to a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub image: ImageId,
    pub runtime: Option<String>,
    pub engine: Engine,
    pub vcpus: u32,
}

impl Shape {
    pub fn of(machine: &Machine, engine: Engine, vcpus: u32) -> Self {
        Self { image: machine.image.clone(), runtime: machine.runtime.clone(), engine, vcpus }
    }
}

impl Control {
    /// The launch of a guest with an empty disk, named after `session`, and no drives.
    pub(crate) fn launch_plan(&self, shape: &Shape, session: &SessionId, slot: Slot) -> Launch {
        Launch {
            slot,
            kernel: engines::kernel(shape.engine),
            image: volume(&shape.image),
            disk: volume(session),
            from: None,
            quota: self.config.disk_limit,
            limits: Limits {
                vcpus: shape.vcpus,
                memory_bytes: self.config.memory_of(shape.vcpus),
                processes: self.config.max_processes,
            },
            mounts: Vec::new(),
        }
    }

    /// The agent takes no command until it has been booted.
    pub(crate) async fn launch(&self, plan: Launch) -> Result<Agent> {
        let socket = self.keeper.launch(plan).await;
        fail_point("boot-after-launch");
        Agent::new(socket?).await.during("reach the new sandbox")
    }

    /// One that will not go is left for the next start-up to sweep.
    pub(crate) async fn delete_disk(&self, session: &SessionId) {
        log_failure(self.keeper.delete(VolumeKind::Disk, volume(session)).await);
    }
}

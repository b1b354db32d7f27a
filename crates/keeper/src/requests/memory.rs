//! The keeper's part in [saving and restoring memory](forkyard_protocol::memory). It reads none of that memory.

use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{MemoryRequest, Reply, VolumeKind};

use super::{HandlerAnswer, RequestHandler};
use crate::engines::gvisor_host_limits;
use crate::error::Result;
use crate::{slots, volumes};

impl RequestHandler {
    pub(super) fn serve_memory(&self, slot: Slot, request: MemoryRequest) -> Result<HandlerAnswer> {
        let (reply, file) = match request {
            MemoryRequest::Lend { limits, bytes } => {
                self.claim.cgroups.slot(slot).lend_memory(gvisor_host_limits(limits), bytes)?;
                return Ok(Reply::Done.into());
            }
            MemoryRequest::Connect => (Reply::Done, None),
            MemoryRequest::Store { disk, copy, tenant } => {
                let (file, written) =
                    self.volumes.copy_for_memory(&disk, &copy, self.ceilings.saved_memory_bytes())?;
                self.volumes.assign(tenant, vec![(VolumeKind::Disk, copy)], false)?;
                (Reply::Snapshot { written }, Some(file))
            }
            MemoryRequest::Restore { snapshot } => (Reply::Done, Some(volumes::open_memory(&snapshot)?)),
        };
        Ok(HandlerAnswer {
            reply,
            ..HandlerAnswer::handing([slots::connect_for_control(slot, file.as_ref())?])
        })
    }
}

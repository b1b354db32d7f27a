//! The `container` engine: the agent runs on the host's kernel, with the guest's files as its root.

use std::os::fd::{BorrowedFd, OwnedFd};

use forkyard_protocol::agent::Invocation;
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::{Slot, SlotLink};

use super::{Confinement, FillUnderlay, HostEngine, StartFacts};
use crate::error::{ErrorContext, Result};
use crate::network::Network;

pub struct ContainerEngine;

impl HostEngine for ContainerEngine {
    fn confinement(&self) -> Confinement {
        Confinement::AGENT
    }

    fn host_limits(&self, guest: Limits) -> Limits {
        guest
    }

    fn connect(&self, network: &Network, slot: Slot, owned: Option<BorrowedFd<'_>>) -> Result<Vec<OwnedFd>> {
        network
            .enter_guest(SlotLink::of(None, slot), owned)
            .map(|()| Vec::new())
            .step("connect the sandbox's network")
    }

    fn underlay(&self) -> Option<FillUnderlay> {
        None
    }

    fn build_root(&self, guest: OwnedFd) -> Result<(OwnedFd, &'static str)> {
        Ok((guest, "/"))
    }

    fn invocation(&self, StartFacts { cgroups, sensors, .. }: StartFacts<'_>) -> Invocation {
        Invocation::Serve { cgroups, sensors }
    }

    fn diagnose(&self) -> Result<String> {
        Ok("built in".to_owned())
    }
}

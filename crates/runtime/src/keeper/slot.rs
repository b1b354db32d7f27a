//! The keeper's requests that pause a running slot, and that concern its memory.

use forkyard_common::{Result, poll};
use forkyard_model::ProjectId;
use forkyard_protocol::Slot;
use forkyard_protocol::keeper::{Limits, MemoryRequest, Reply, Request, VolumeId};

use super::{KeeperClient, stream, tenant, written};
use crate::monitor::MonitorClient;

#[derive(Debug)]
pub struct SlotRequests<'a>(pub(super) &'a KeeperClient, pub(super) Slot);

impl SlotRequests<'_> {
    pub async fn pause(&self) -> Result<()> {
        self.0.ask("pause the sandbox", Request::Pause { slot: self.1 }).await.map(drop)
    }

    /// Waits for any snapshot that holds the slot still.
    pub async fn wake(&self) -> Result<()> {
        poll(|| async {
            let (reply, _) = self.0.ask("wake the sandbox", Request::Wake { slot: self.1 }).await?;
            Ok((!matches!(reply, Reply::Busy)).then_some(()))
        })
        .await
    }

    pub async fn swap_out(&self) -> Result<()> {
        self.0.ask("move a paused sandbox to swap", Request::SwapOut { slot: self.1 }).await.map(drop)
    }

    /// Zero takes the loan back.
    pub async fn lend_memory(&self, limits: Limits, bytes: u64) -> Result<()> {
        self.0
            .ask("change the sandbox's memory limit", self.memory(MemoryRequest::Lend { limits, bytes }))
            .await
            .map(drop)
    }

    /// Gives nothing if the slot has no monitor that saves memory.
    pub async fn monitor(&self) -> Result<Option<MonitorClient>> {
        let answer =
            self.0.ask_if_present("reach the sandbox's engine", self.memory(MemoryRequest::Connect)).await?;
        answer.map(|(_, descriptors)| stream(descriptors).map(MonitorClient::new)).transpose()
    }

    /// Makes `copy`, which is the caller's to delete. Also says how much is charged to `disk`.
    pub async fn monitor_to_store(
        &self,
        disk: VolumeId,
        copy: VolumeId,
        project: &ProjectId,
    ) -> Result<(MonitorClient, u64)> {
        let request = self.memory(MemoryRequest::Store { disk, copy, tenant: tenant(project) });
        let (reply, descriptors) = self.0.ask("copy the sandbox's disk", request).await?;
        Ok((MonitorClient::new(stream(descriptors)?), written(reply)?))
    }

    pub async fn monitor_to_restore(&self, snapshot: VolumeId) -> Result<MonitorClient> {
        let (_, descriptors) =
            self.0.ask("open the saved memory", self.memory(MemoryRequest::Restore { snapshot })).await?;
        stream(descriptors).map(MonitorClient::new)
    }

    fn memory(&self, request: MemoryRequest) -> Request {
        Request::Memory { slot: self.1, request }
    }
}

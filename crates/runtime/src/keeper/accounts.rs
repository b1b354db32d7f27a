//! The keeper's requests that concern quotas in the disks' pool.

use forkyard_common::Result;
use forkyard_protocol::keeper::{DiskUse, Reply, Request};
use forkyard_protocol::storage::{AccountRequest, PoolRoom, Writable};

use super::KeeperClient;
use super::unexpected;

#[derive(Debug)]
pub struct Accounts<'a>(pub(super) &'a KeeperClient);

impl Accounts<'_> {
    /// For the requests that have no answer. A disk that is gone needs no limit.
    pub async fn change(&self, request: AccountRequest) -> Result<()> {
        self.0.ask_if_present("divide the pool", Request::Accounts(request)).await.map(drop)
    }

    pub async fn read(&self, request: AccountRequest) -> Result<(Vec<u64>, PoolRoom)> {
        match self.0.ask("measure the projects' storage", Request::Accounts(request)).await? {
            (Reply::Accounts(used, room), _) => Ok((used, room)),
            _ => unexpected(),
        }
    }

    pub async fn measure_in_use(&self, volume: Writable) -> Result<u64> {
        match self
            .0
            .ask("measure a volume", Request::Accounts(AccountRequest::MeasureVolume { volume }))
            .await?
        {
            (Reply::Size(bytes), _) => Ok(bytes),
            _ => unexpected(),
        }
    }

    pub async fn read_quota(&self, volume: Writable) -> Result<DiskUse> {
        match self.0.ask("read a quota", Request::Accounts(AccountRequest::ReadQuota { volume })).await? {
            (Reply::Quota(quota), _) => Ok(quota),
            _ => unexpected(),
        }
    }
}

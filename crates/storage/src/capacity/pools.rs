//! How full the pools are, and giving their free space back to the host.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::Result;
use forkyard_model::{PoolStatus, ShrinkReply, Space};
use forkyard_protocol::storage::PoolKind;
use forkyard_runtime::KeeperClient;

use super::host_disk::HostDisk;
use super::shares::StorageShares;

#[derive(Debug, new)]
pub struct Pools {
    keeper: Arc<KeeperClient>,
    shares: Arc<StorageShares>,
    disk: Arc<HostDisk>,
    host_reserve: u64,
}

impl Pools {
    pub async fn status(&self) -> Result<PoolStatus> {
        let space = async |pool| {
            let space = self.keeper.measure_pool(pool).await;
            space.map(|space| Space { size_bytes: space.size, free_bytes: space.free })
        };
        let status = PoolStatus {
            disks: space(PoolKind::Disks).await?,
            images: space(PoolKind::Images).await?,
            host: self.disk.space()?,
            host_reserve_bytes: self.host_reserve,
        };
        // So that the room that this shows can be used at once.
        self.shares.census.adjust().await?;
        Ok(status)
    }

    /// Returns the pools' free space to the host, but for what they would grow back at once.
    pub async fn shrink(&self) -> Result<ShrinkReply> {
        let mut returned_bytes = 0;
        for pool in PoolKind::ALL {
            // Guests that keep growing the pool and emptying it again must not keep this going.
            let mut left = self.keeper.measure_pool(pool).await?.size;
            while left > 0 {
                let step = self.keeper.shrink_pool(pool).await?;
                left = if step == 0 { 0 } else { left.saturating_sub(step) };
                returned_bytes += step;
            }
        }
        Ok(ShrinkReply { returned_bytes, pool: self.status().await? })
    }
}

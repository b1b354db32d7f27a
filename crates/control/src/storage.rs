//! The pools and the host's disk: how full they are, and giving space back.

mod census;
mod ledger;
mod rule;
mod shares;
mod volume_limits;
mod volume_watch;
mod watch;

use std::path::Path;

use forkyard_protocol::storage::PoolKind;
use forkyard_wire::{ApiError, Code, PoolStatus, ShrinkReply, Space};

use self::rule::MIN_HOST_FREE;
pub use self::shares::StorageShares;
pub use self::volume_limits::VolumeLimits;
pub use self::watch::watch;
use crate::Control;
use crate::error::{During, Result};
use crate::settings::MIB;

/// A cluster's node that has less room than this for disks is full.
const NODE_ROOM: u64 = 1024 * MIB;

impl Control {
    pub async fn pool_status(&self) -> Result<PoolStatus> {
        let space = async |pool| {
            let space = self.keeper.measure_pool(pool).await;
            space.map(|space| Space { size_bytes: space.size, free_bytes: space.free })
        };
        let status = PoolStatus {
            disks: space(PoolKind::Disks).await?,
            images: space(PoolKind::Images).await?,
            host: self.host_space()?,
            host_reserve_bytes: self.config.host_reserve,
        };
        // So that the room that this shows can be used at once.
        self.storage.census.adjust().await?;
        Ok(status)
    }

    /// Returns the pools' free space to the host, but for what they would grow back at once.
    pub async fn shrink_pools(&self) -> Result<ShrinkReply> {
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
        Ok(ShrinkReply { returned_bytes, pool: self.pool_status().await? })
    }

    /// Refuses new work on a full disk, which leaves the database's spare room to stops and deletions.
    pub(crate) async fn admit(&self) -> Result<()> {
        if self.host_space()?.free_bytes < MIN_HOST_FREE {
            return Err(disk_full().into());
        }
        Ok(self.store.renew_spare().await?)
    }

    /// By how much a node's room for disks, in the pool and for the pool to grow into, is too small, or under `wanted`.
    pub(crate) async fn disk_shortage(&self, wanted: u64) -> Result<u64> {
        let growth = self.host_space()?.free_bytes.saturating_sub(self.config.host_reserve);
        Ok(match NODE_ROOM.max(wanted).saturating_sub(growth) {
            0 => 0,
            lacking => lacking.saturating_sub(self.keeper.measure_pool(PoolKind::Disks).await?.free),
        })
    }

    pub(crate) fn host_space(&self) -> Result<Space> {
        space_of(&self.directory)
    }
}

fn space_of(directory: &Path) -> Result<Space> {
    let space = rustix::fs::statvfs(directory).during("measure the host's disk")?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
    Ok(Space { size_bytes: bytes(space.f_blocks), free_bytes: bytes(space.f_bavail) })
}

pub fn disk_full() -> ApiError {
    Code::NoCapacity.because(
        "The host's disk is full. Free some space there, or delete sandboxes, snapshots or drives and run \
         `forkyard pool shrink`.",
    )
}

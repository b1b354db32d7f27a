//! The filesystem of the data directory, and how much room it has.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use derive_new::new;
use forkyard_common::{During, Result, disk_full, refuse};
use forkyard_model::{ApiError, Code, MAX_IMAGE_BYTES, MIB, Space};
use forkyard_protocol::storage::PoolKind;
use forkyard_runtime::KeeperClient;
use forkyard_store::Store;
use futures_util::{Stream, TryStreamExt};
use tokio::fs::File;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::rule::MIN_HOST_FREE;

/// A cluster's node that has less room than this for disks is full.
const NODE_ROOM: u64 = 1024 * MIB;
const CHUNK_BYTES: usize = 1024 * 1024;

#[derive(Debug, new)]
pub struct HostDisk {
    store: Store,
    keeper: Arc<KeeperClient>,
    directory: PathBuf,
    host_reserve: u64,
}

impl HostDisk {
    /// Refuses new work on a full disk, which leaves the database's spare room to stops and deletions.
    pub async fn admit(&self) -> Result<()> {
        if self.space()?.free_bytes < MIN_HOST_FREE {
            return Err(disk_full().into());
        }
        Ok(self.store.renew_spare().await?)
    }

    /// By how much a node's room for disks, in the pool and for the pool to grow into, is too small, or under `wanted`.
    pub async fn shortage(&self, wanted: u64) -> Result<u64> {
        let growth = self.space()?.free_bytes.saturating_sub(self.host_reserve);
        Ok(match NODE_ROOM.max(wanted).saturating_sub(growth) {
            0 => 0,
            lacking => lacking.saturating_sub(self.keeper.measure_pool(PoolKind::Disks).await?.free),
        })
    }

    pub fn space(&self) -> Result<Space> {
        space_of(&self.directory)
    }

    /// Writes to a file that has no name, and so cannot be left behind.
    pub async fn spool(&self, chunks: impl Stream<Item = Result<Bytes, ApiError>>) -> Result<File> {
        let file = tempfile::tempfile_in(&self.directory).during("store the archive")?;
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, File::from_std(file));
        let (mut chunks, mut size) = (pin!(chunks), 0);
        while let Some(chunk) = chunks.try_next().await? {
            size += chunk.len() as u64;
            if size > MAX_IMAGE_BYTES {
                return refuse(
                    Code::PayloadTooLarge,
                    format_args!("The archive is over {MAX_IMAGE_BYTES} bytes."),
                );
            }
            let spare = self.space()?.free_bytes.saturating_sub(self.host_reserve);
            if forkyard_share::room(size, spare) == 0 {
                return refuse(Code::NoCapacity, "The host's disk has no room for the archive.");
            }
            writer.write_all(&chunk).await.during("store the archive")?;
        }
        writer.flush().await.during("store the archive")?;
        Ok(writer.into_inner())
    }
}

pub fn space_of(directory: &Path) -> Result<Space> {
    let space = rustix::fs::statvfs(directory).during("measure the host's disk")?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
    Ok(Space { size_bytes: bytes(space.f_blocks), free_bytes: bytes(space.f_bavail) })
}

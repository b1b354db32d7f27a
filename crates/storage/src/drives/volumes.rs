//! How a drive's files become a volume that a session can mount.

use std::fmt::Debug;

use async_trait::async_trait;
use forkyard_common::Result;
use forkyard_protocol::keeper::VolumeId;
use forkyard_store::{DriveRecord, WriterRecord};

#[async_trait]
pub trait DriveVolumes: Debug + Send + Sync {
    /// Whether even a writer mounts a copy. That goes with its session, so what is not saved by then is lost.
    fn mounts_copies(&self) -> bool;

    /// Makes the files of a new drive.
    async fn create(&self, drive: &DriveRecord) -> Result<()>;

    /// Gives a fork its files, and says how many bytes are charged to the source. The caller holds both locks.
    async fn fork(&self, source: &DriveRecord, fork: VolumeId) -> Result<u64>;

    /// Makes sure that a copy taken next has what the drive's writer has written by now.
    /// The caller must not hold the drive's lock.
    async fn catch_up(&self, drive: &DriveRecord) -> Result<()>;

    /// Gives the volume for one session. The caller holds the drive's lock, and records a writer's drive.
    async fn open(&self, drive: &mut DriveRecord, is_writable: bool) -> Result<VolumeId>;

    /// Keeps what a writer wrote, even through the failure of its host. It must be powered off.
    async fn save(&self, writer: &WriterRecord) -> Result<()>;
}

//! Whether a snapshot would outlast the host that took it. One that would is *safe*.

use std::collections::HashSet;
use std::fmt::Debug;

use async_trait::async_trait;
use forkyard_common::Result;
use forkyard_model::SnapshotId;
use forkyard_store::SnapshotRecord;

#[async_trait]
pub trait Replication: Debug + Send + Sync {
    /// Returns once the snapshot is safe or has been deleted, and refuses one that cannot be made safe.
    async fn await_safe(&self, id: &SnapshotId) -> Result<()>;

    /// Returns when this host has stopped trying to make it safe, however long that takes.
    async fn await_upload(&self, id: &SnapshotId);

    /// Returns when a reply may tell of a new snapshot.
    async fn await_reportable(&self, id: &SnapshotId) -> Result<()>;

    /// Whether losing a node could still take this snapshot along.
    async fn is_at_risk(&self, id: &SnapshotId) -> Result<bool>;

    /// Whether a snapshot that is at risk was made from this one, to which its sandbox would then fall back.
    async fn is_fallback(&self, id: &SnapshotId) -> Result<bool>;

    /// Those of the snapshots that are safe, or nothing if there is no such difference.
    async fn safe_among(&self, snapshots: &[SnapshotRecord]) -> Result<Option<HashSet<SnapshotId>>>;
}

/// For a single server, where a snapshot is as safe as it will be once it is on record.
#[derive(Debug)]
pub struct NoReplication;

#[async_trait]
impl Replication for NoReplication {
    async fn await_safe(&self, _: &SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn await_upload(&self, _: &SnapshotId) {}

    async fn await_reportable(&self, _: &SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn is_at_risk(&self, _: &SnapshotId) -> Result<bool> {
        Ok(false)
    }

    async fn is_fallback(&self, _: &SnapshotId) -> Result<bool> {
        Ok(false)
    }

    async fn safe_among(&self, _: &[SnapshotRecord]) -> Result<Option<HashSet<SnapshotId>>> {
        Ok(None)
    }
}

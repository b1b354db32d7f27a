//! Removing a snapshot's volume, but never from under a tool that reads it.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Locks, ReadLock, log_failure};
use forkyard_model::SnapshotId;
use forkyard_protocol::keeper::VolumeKind;
use forkyard_runtime::{KeeperClient, volume};

use crate::volumes::VolumeStore;

#[derive(Debug, new)]
pub struct SnapshotVolumes {
    keeper: Arc<KeeperClient>,
    volumes: Arc<dyn VolumeStore>,
    /// Shared while a tool reads a volume, and exclusive while that is removed.
    #[new(default)]
    readers: Locks<SnapshotId>,
}

impl SnapshotVolumes {
    /// Puts the volume's removal off, even if its snapshot is deleted meanwhile.
    pub async fn read(&self, id: &SnapshotId) -> ReadLock {
        self.readers.shared(id.clone()).await
    }

    /// Removes a volume that no record promises any more: at once, or else when its last reader has gone.
    /// A cached copy is left to the cache, since it may be the base of a layer to come.
    pub async fn remove(self: &Arc<Self>, id: &SnapshotId) {
        if self.volumes.is_cached(id) {
            return;
        }
        let (this, id) = (Arc::clone(self), id.clone());
        let unread = this.readers.is_free(id.clone());
        let removal = async move {
            this.remove_when_unread(&id).await;
        };
        if unread { removal.await } else { drop(tokio::spawn(removal)) }
    }

    pub async fn remove_when_unread(&self, id: &SnapshotId) {
        let _no_readers = self.readers.exclusive(id.clone()).await;
        log_failure(self.keeper.delete(VolumeKind::Snapshot, volume(id)).await);
    }
}

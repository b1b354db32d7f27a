//! Finding a drive and its writer, and keeping its record in step with its volume.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, log_failure, refuse};
use forkyard_model::{Code, DriveId, ProjectId};
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_runtime::KeeperClient;
use forkyard_store::{Batch, DriveRecord, Durability, Store, WriterRecord};

#[derive(Debug, new)]
pub struct DriveRecords {
    store: Store,
    keeper: Arc<KeeperClient>,
}

impl DriveRecords {
    pub async fn find(&self, project: &ProjectId, name_or_id: &str) -> Result<DriveRecord> {
        let found = match as_id(name_or_id) {
            Some(id) => self.store.get::<DriveRecord>(&id).await?.filter(|drive| drive.project == *project),
            None => self.store.drive_named(project, name_or_id).await?,
        };
        let missing = || format!("There is no drive '{name_or_id}' in this project.");
        found.ok_or_else(|| Code::NotFound.because(missing()).into())
    }

    pub async fn writer_of(&self, drive: &DriveRecord) -> Result<Option<WriterRecord>> {
        Ok(self.store.get(&drive.id).await?)
    }

    pub async fn check_unattached(&self, drive: &DriveRecord) -> Result<()> {
        let Some(WriterRecord { sandbox_name, .. }) = self.writer_of(drive).await? else { return Ok(()) };
        let name = &drive.name;
        let message = format!("The drive '{name}' is mounted `read-write` by the sandbox '{sandbox_name}'.");
        refuse(Code::DriveAttached, message)
    }

    /// Commits a drive whose volume has just been made, or else deletes the volume.
    pub async fn record_new_volume(&self, drive: &DriveRecord, batch: Batch) -> Result<()> {
        let recorded = self.store.commit(batch.put(drive), Durability::Disk).await;
        if recorded.is_err() {
            self.delete_volume(drive.volume.clone()).await;
        }
        Ok(recorded?)
    }

    pub async fn delete_volume(&self, volume: VolumeId) {
        log_failure(self.keeper.delete(VolumeKind::Drive, volume).await);
    }
}
/// Only text of an id's full length counts, which leaves `drv_cache` free to be a name.
pub fn as_id(text: &str) -> Option<DriveId> {
    const ID_LENGTH: usize = 32;
    text.parse().ok().filter(|_| text.len() == ID_LENGTH)
}

//! The files of a sandbox or a snapshot, kept as they are for a tool to read.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Error, Guard, Operations, ReadLock, Records, Result, log_failure, refuse};
use forkyard_model::{ApiError, Code, ProjectId, SnapshotId};
use forkyard_protocol::inspect::View;
use forkyard_protocol::keeper::VolumeId;
use forkyard_runtime::{Guests, KeeperClient, volume};
use forkyard_sandbox::SessionEnder;
use forkyard_storage::{Images, SnapshotVolumes, Snapshots, StorageShares, VolumeLimits, VolumeStore};
use forkyard_store::{Machine, ProjectRecord, Store};

#[derive(Clone, Debug)]
pub enum FileSource {
    Sandbox(String),
    Snapshot(SnapshotId),
}

#[derive(Debug)]
pub struct ReadOnlyView {
    pub machine: Machine,
    /// A read-only snapshot, or none for the image alone.
    pub volume: Option<VolumeId>,
    /// Puts the volume's removal off, even if its snapshot is deleted meanwhile.
    _reading: ReadLock,
    _image: ReadLock,
    _copies: [Guard; 2],
}

impl ReadOnlyView {
    /// What a tool is told to mount.
    pub fn volumes(&self) -> View {
        View { image: Some(volume(&self.machine.image)), snapshot: self.volume.clone() }
    }
}

#[derive(Debug, new)]
pub struct ViewOpener {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    shares: Arc<StorageShares>,
    volume_limits: Arc<VolumeLimits>,
    volumes: Arc<dyn VolumeStore>,
    guests: Arc<Guests>,
    snapshots: Arc<Snapshots>,
    snapshot_volumes: Arc<SnapshotVolumes>,
    images: Arc<Images>,
    ender: Arc<SessionEnder>,
}

impl ViewOpener {
    /// Alters nothing. A running sandbox gets a snapshot that is on no record and goes with the view.
    pub async fn open(
        self: &Arc<Self>,
        project: &ProjectRecord,
        source: &FileSource,
    ) -> Result<ReadOnlyView> {
        let (project, source) = (project.id.clone(), source.clone());
        self.operations
            .run(self, |this| async move {
                match source {
                    FileSource::Sandbox(name) => this.open_sandbox(&project, &name).await,
                    FileSource::Snapshot(id) => this.open_snapshot(&project, &id).await,
                }
            })
            .await
    }

    async fn open_sandbox(self: &Arc<Self>, project: &ProjectId, name: &str) -> Result<ReadOnlyView> {
        let locked = self.ender.lock_settled(project, name).await?;
        if locked.session.stopped().is_some() {
            return match &locked.sandbox.current_snapshot {
                Some(id) => self.open_snapshot(project, id).await,
                None => refuse(Code::NoSnapshot, format_args!("The files of '{name}' went when it stopped.")),
            };
        }
        self.guests.flush(&locked.session.id).await?;
        let _image = self.images.use_image(&locked.session.machine.image).await?;
        let id = SnapshotId::random();
        let reading = self.snapshot_volumes.read(&id).await;
        // It waits for the lock above, so it also cleans up after a failure.
        self.snapshot_volumes.remove(&id).await;
        let charged =
            self.keeper.snapshot(volume(&locked.session.id), volume(&id), Some(locked.session.slot)).await?;
        if let Some((guest, charged)) = self.guests.get(&locked.session.id).zip(charged)
            && let Some(excuse) = self.volume_limits.excuse_view(&locked.session, &guest, charged).await
        {
            let (this, id) = (Arc::clone(self), id.clone());
            tokio::spawn(async move {
                // The removal above may still be waiting for its turn.
                this.snapshot_volumes.remove_when_unread(&id).await;
                log_failure(excuse.end(&this.shares).await);
            });
        }
        Ok(ReadOnlyView {
            machine: locked.session.machine,
            volume: Some(volume(id)),
            _reading: reading,
            _image,
            _copies: Default::default(),
        })
    }

    async fn open_snapshot(&self, project: &ProjectId, id: &SnapshotId) -> Result<ReadOnlyView> {
        let _unchanged = self.snapshots.share(id).await;
        self.open_volume(project, self.store.usable_snapshot(project, id).await?.machine, id).await
    }

    async fn open_volume(
        &self,
        project: &ProjectId,
        machine: Machine,
        id: &SnapshotId,
    ) -> Result<ReadOnlyView> {
        let _image = self.images.use_image(&machine.image).await?;
        let _copies = self.volumes.fetch_disk(&machine.image, Some((project, id))).await?;
        let _reading = self.snapshot_volumes.read(id).await;
        Ok(ReadOnlyView { machine, volume: Some(volume(id)), _reading, _image, _copies })
    }

    /// As [`Self::open`], for a request that must stay on this node. Another's sandbox comes as a layer.
    pub async fn open_from_anywhere(
        self: &Arc<Self>,
        project: &ProjectRecord,
        source: &FileSource,
    ) -> Result<ReadOnlyView> {
        let (node, name) = match (self.open(project, source).await, source) {
            (Err(Error::Refused(ApiError { elsewhere: Some(node), .. })), FileSource::Sandbox(name)) => {
                (node, name)
            }
            (view, _) => return view,
        };
        let session = self.store.sandbox_record(&project.id, name).await?.current_session;
        let (machine, id) =
            (self.store.session_record(project, &session).await?.machine, SnapshotId::random());
        self.volumes.request_copy(&node, session, id.clone()).await?;
        self.open_volume(&project.id, machine, &id).await
    }
}

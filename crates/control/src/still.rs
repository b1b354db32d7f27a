//! A still: the files of a sandbox or a snapshot, held as they are for a tool to read.

use std::sync::Arc;

use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_store::{Content, Durability, Machine, Notice, Project, SessionRecord};
use forkyard_wire::{ApiError, Code, ProjectId, SessionId, SnapshotId};

use crate::Control;
use crate::error::{Error, Result, log_failure, refuse};
use crate::keeper::volume;
use crate::layers::Loan;
use crate::locks::Reading;

#[derive(Clone, Debug)]
pub enum Subject {
    Sandbox(String),
    Snapshot(SnapshotId),
}

#[derive(Debug)]
pub(crate) struct Still {
    pub machine: Machine,
    /// A read-only snapshot, or none for the image alone.
    pub volume: Option<VolumeId>,
    /// Puts the volume's removal off, even if its snapshot is deleted meanwhile.
    _reading: Reading,
    _image: Reading,
    _copies: [Loan; 2],
}

impl Control {
    /// Alters nothing. A running sandbox gets a snapshot that is on no record and goes with the still.
    pub(crate) async fn still(self: &Arc<Self>, project: &Project, subject: &Subject) -> Result<Still> {
        let (project, subject) = (project.id.clone(), subject.clone());
        self.to_the_end(|control| async move {
            match subject {
                Subject::Sandbox(name) => control.still_of_sandbox(&project, &name).await,
                Subject::Snapshot(id) => control.still_of_snapshot(&project, &id).await,
            }
        })
        .await
    }

    async fn still_of_sandbox(self: &Arc<Self>, project: &ProjectId, name: &str) -> Result<Still> {
        let owned = self.own_settled(project, name).await?;
        if owned.session.stopped.is_some() {
            return match &owned.sandbox.current_snapshot {
                Some(id) => self.still_of_snapshot(project, id).await,
                None => refuse(Code::NoSnapshot, format_args!("The files of '{name}' went when it stopped.")),
            };
        }
        self.flush(&owned.session.id).await?;
        let _image = self.use_image(&owned.session.machine.image).await?;
        let id = SnapshotId::random();
        let reading = self.volume_locks.shared(id.clone()).await;
        // It waits for the lock above, so it also cleans up after a failure.
        self.remove_snapshot_volume(&id).await;
        let charged =
            self.keeper.snapshot(volume(&owned.session.id), volume(&id), Some(owned.session.slot)).await?;
        if let Some((live, charged)) = self.live(&owned.session.id).zip(charged)
            && let Some(excuse) = self.volume_limits.excuse_view(&owned.session, &live, charged).await
        {
            let (control, id) = (Arc::clone(self), id.clone());
            tokio::spawn(async move {
                drop(control.volume_locks.exclusive(id.clone()).await);
                // The removal above may still be waiting for its turn.
                log_failure(control.keeper.delete(VolumeKind::Snapshot, volume(id)).await);
                log_failure(excuse.end(&control.storage).await);
            });
        }
        Ok(Still {
            machine: owned.session.machine,
            volume: Some(volume(id)),
            _reading: reading,
            _image,
            _copies: Default::default(),
        })
    }

    async fn still_of_snapshot(self: &Arc<Self>, project: &ProjectId, id: &SnapshotId) -> Result<Still> {
        let _unchanged = self.snapshot_locks.shared(id.clone()).await;
        self.still_of_volume(project, self.usable_snapshot(project, id).await?.machine, id).await
    }

    async fn still_of_volume(
        self: &Arc<Self>,
        project: &ProjectId,
        machine: Machine,
        id: &SnapshotId,
    ) -> Result<Still> {
        let _image = self.use_image(&machine.image).await?;
        let _copies = self.copies_of(&machine.image, Some((project, id))).await?;
        let _reading = self.volume_locks.shared(id.clone()).await;
        Ok(Still { machine, volume: Some(volume(id)), _reading, _image, _copies })
    }

    /// As [`Self::still`], for a request that must stay on this node. Another's sandbox comes as a layer.
    pub(crate) async fn still_from_anywhere(
        self: &Arc<Self>,
        project: &Project,
        subject: &Subject,
    ) -> Result<Still> {
        let (node, name) = match (self.still(project, subject).await, subject) {
            (Err(Error::Refused(ApiError { elsewhere: Some(node), .. })), Subject::Sandbox(name)) => {
                (node, name)
            }
            (still, _) => return still,
        };
        let session = self.sandbox_record(&project.id, name).await?.current_session;
        let (machine, id) = (self.session_record(project, &session).await?.machine, SnapshotId::random());
        self.ask(&node, Notice::Still(session, id.clone())).await?;
        self.still_of_volume(&project.id, machine, &id).await
    }

    /// Stores nothing if the session has ended meanwhile, and the asker then says to try again.
    pub(crate) async fn save_still(self: &Arc<Self>, session: &SessionId, id: SnapshotId) -> Result<()> {
        let session = self
            .store
            .get::<SessionRecord>(session)
            .await?
            .filter(|session| self.live(&session.id).is_some());
        let Some((cluster, session)) = self.cluster.as_ref().zip(session) else { return Ok(()) };
        self.flush(&session.id).await?;
        let written = self.keeper.snapshot(volume(&session.id), volume(&id), Some(session.slot)).await?;
        let Some(written) = written else { return Ok(()) };
        if let Some(live) = self.live(&session.id) {
            log_failure(self.volume_limits.excuse_checkpoint(&session, &live, written).await);
        }
        let content = Content::Snapshot { image: session.machine.image, parent: session.source_snapshot };
        let layer = self.new_layer(id, content, session.inherited_bytes + written);
        self.store_new(cluster, Some(&session.project), layer, async |stored| {
            Ok(self.store.commit(stored, Durability::Process).await?)
        })
        .await
    }

    /// Removes a volume that no record promises any more: at once, or else when its last still has gone.
    /// A cluster's copy is left to the cache, since it may be the base of a layer to come.
    pub(crate) async fn remove_snapshot_volume(self: &Arc<Self>, id: &SnapshotId) {
        if self.cluster.as_ref().is_some_and(|cluster| cluster.layers.has_copy(id)) {
            return;
        }
        let (control, id) = (Arc::clone(self), id.clone());
        let unread = control.volume_locks.is_free(id.clone());
        let removal = async move {
            let _no_readers = control.volume_locks.exclusive(id.clone()).await;
            log_failure(control.keeper.delete(VolumeKind::Snapshot, volume(id)).await);
        };
        if unread { removal.await } else { drop(tokio::spawn(removal)) }
    }
}

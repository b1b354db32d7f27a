//! A still: the files of a sandbox or a snapshot, held as they are for a tool to read.

use std::sync::Arc;

use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_store::{Machine, Project};
use forkyard_wire::{Code, ProjectId, SnapshotId};

use crate::Control;
use crate::error::{Result, log_failure, refuse};
use crate::keeper::volume;
use crate::locks::Shared;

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
    _reading: Shared,
    _image: Shared,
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
        self.keeper.snapshot(volume(&owned.session.id), volume(&id), Some(owned.session.slot)).await?;
        Ok(Still { machine: owned.session.machine, volume: Some(volume(id)), _reading: reading, _image })
    }

    async fn still_of_snapshot(&self, project: &ProjectId, id: &SnapshotId) -> Result<Still> {
        let _unchanged = self.snapshot_locks.shared(id.clone()).await;
        let machine = self.usable_snapshot(project, id).await?.machine;
        let _image = self.use_image(&machine.image).await?;
        let _reading = self.volume_locks.shared(id.clone()).await;
        Ok(Still { machine, volume: Some(volume(id)), _reading, _image })
    }

    /// Removes a volume that no record promises any more: at once, or else when its last still has gone.
    pub(crate) async fn remove_snapshot_volume(self: &Arc<Self>, id: &SnapshotId) {
        let (control, id) = (Arc::clone(self), id.clone());
        let unread = control.volume_locks.is_free(id.clone());
        let removal = async move {
            let _no_readers = control.volume_locks.exclusive(id.clone()).await;
            log_failure(control.keeper.delete(VolumeKind::Snapshot, volume(id)).await);
        };
        if unread { removal.await } else { drop(tokio::spawn(removal)) }
    }
}

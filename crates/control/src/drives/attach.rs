//! Drives in a session: attached before its launch, and freed by the commit that ends it.

use std::collections::HashSet;
use std::sync::Arc;

use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::Mount;
use forkyard_store::{
    Attachment, Batch, DriveRecord, Durability, SandboxRecord, SessionRecord, WriterRecord,
};
use forkyard_wire::{DriveId, MountMode};

use super::limit;
use crate::error::Result;
use crate::keeper::volume;
use crate::{Control, clock};

impl Control {
    /// Adds the sandbox's drives to a session that is about to be launched. Even after a failure, the
    /// session lists what there is to release.
    pub(crate) async fn attach_drives(
        self: &Arc<Self>,
        sandbox: &SandboxRecord,
        session: &mut SessionRecord,
    ) -> Result<()> {
        // In one order, so that of two sessions that want the same drives, one gets them all.
        let mut mounts: Vec<_> = sandbox.mounts.iter().collect();
        mounts.sort_by_key(|(_, mount)| &mount.drive);
        let has_neighbours = mounts.len() > 1;
        for (path, mount) in mounts {
            let find = || self.mountable_drive(&sandbox.project, &sandbox.settings, path, mount);
            let is_writable = mount.mode == MountMode::ReadWrite;
            if !is_writable {
                self.catch_up(&find().await?).await?;
            }
            let _lock = self.lock_drive(&sandbox.project, &mount.drive).await;
            let mut drive = find().await?;
            if is_writable {
                self.check_unattached(&drive).await?;
            }
            let own = match (&self.cluster, is_writable) {
                (Some(_), _) => self.check_out(&drive).await?,
                (None, true) => self.audit(&mut drive).await.map(|()| drive.volume.clone())?,
                (None, false) => self.freeze(&mut drive, has_neighbours).await?,
            };
            let mount =
                Mount { drive: own, path: path.clone(), quota: is_writable.then(|| limit::quota(&drive)) };
            let attachment = Attachment { drive: drive.id.clone(), mount };
            let writer = writer(session, &attachment);
            session.drives.push(attachment);
            if is_writable {
                self.record_writer(drive, &writer, has_neighbours).await?;
            }
        }
        Ok(())
    }

    /// Makes all that a session wrote to its drives survive a power cut, or in a cluster the loss of its
    /// node. It must be powered off.
    pub(crate) async fn flush_drives(self: &Arc<Self>, session: &SessionRecord) -> Result<()> {
        for writer in writers(session) {
            match &self.cluster {
                Some(cluster) => self.save_version(cluster, &writer, None).await?,
                None => drop(self.keeper.flush_drive(writer.volume).await?),
            }
        }
        Ok(())
    }

    /// Deletes the volumes that were a powered-off session's own.
    pub(crate) async fn release_drives(&self, session: &SessionRecord) {
        for attachment in session.drives.iter().filter(|it| self.cluster.is_some() || !it.is_writable()) {
            self.delete_drive_volume(attachment.mount.drive.clone()).await;
        }
    }

    /// At start-up: lists the volumes in use.
    pub(crate) async fn recover_drives(&self, sessions: &[SessionRecord]) -> Result<HashSet<VolumeId>> {
        let mounted = sessions.iter().flat_map(|session| &session.drives);
        let mut volumes: HashSet<_> = mounted.map(|attachment| attachment.mount.drive.clone()).collect();
        if self.cluster.is_none() {
            volumes.extend(self.store.all::<DriveRecord>().await?.into_iter().map(|drive| drive.volume));
        }
        Ok(volumes)
    }

    async fn record_writer(
        &self,
        mut drive: DriveRecord,
        writer: &WriterRecord,
        has_neighbours: bool,
    ) -> Result<()> {
        let before = (drive.initialized, drive.account);
        drive.account.lent |= has_neighbours;
        drive.account.borrowed = has_neighbours;
        (drive.initialized, drive.updated_at) = (true, clock::unique());
        let matters = before != (drive.initialized, drive.account);
        let durability = if matters { Durability::Disk } else { Durability::Process };
        Ok(self.store.commit(Batch::new().put(&drive).put(writer), durability).await?)
    }

    async fn freeze(&self, drive: &mut DriveRecord, has_neighbours: bool) -> Result<VolumeId> {
        if has_neighbours && !drive.account.lent {
            drive.account.lent = true;
            self.store.put(drive).await?;
        }
        let copy = volume(DriveId::random());
        self.copy_drive(drive, copy.clone()).await.map(|_| copy)
    }
}

fn writers(session: &SessionRecord) -> Vec<WriterRecord> {
    session
        .drives
        .iter()
        .filter(|it| it.is_writable())
        .map(|attachment| writer(session, attachment))
        .collect()
}

fn writer(session: &SessionRecord, attachment: &Attachment) -> WriterRecord {
    WriterRecord {
        drive: attachment.drive.clone(),
        session: session.id.clone(),
        sandbox_name: session.sandbox_name.clone(),
        node: session.node.clone(),
        slot: session.slot,
        volume: attachment.mount.drive.clone(),
    }
}

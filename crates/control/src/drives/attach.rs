//! Drives in a session: attached before its launch, and freed by the commit that ends it.

use std::collections::HashSet;
use std::sync::Arc;

use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::Mount;
use forkyard_store::{
    Attachment, Batch, DriveRecord, Durability, SandboxRecord, SessionRecord, WriterRecord,
};
use forkyard_wire::{DriveId, MountMode};

use super::{ReservedDrives, limit};
use crate::error::Result;
use crate::keeper::volume;
use crate::{Control, clock};

impl Control {
    /// Keeps a running sandbox's drives for its next session, or refuses if it could not mount them.
    pub(crate) async fn reserve_drives(&self, sandbox: &SandboxRecord) -> Result<ReservedDrives> {
        let names = sandbox.mounts.values().map(|mount| mount.drive.as_str()).collect();
        let reserved = self.drive_locks.reserve(&sandbox.project, names).await;
        for (path, mount) in &sandbox.mounts {
            let drive = self.mountable_drive(&sandbox.project, &sandbox.settings, path, mount).await?;
            let is_own =
                self.writer_of(&drive).await?.is_some_and(|it| it.session == sandbox.current_session);
            if mount.mode == MountMode::ReadWrite && !is_own {
                self.check_unattached(&drive).await?;
            }
        }
        Ok(reserved)
    }

    /// Adds the sandbox's drives to a session that is about to be launched. Even after a failure, the
    /// session lists what there is to release.
    pub(crate) async fn attach_drives(
        self: &Arc<Self>,
        sandbox: &SandboxRecord,
        session: &mut SessionRecord,
        reserved: Option<&ReservedDrives>,
    ) -> Result<()> {
        // In one order, so that of two sessions that want the same drives, one gets them all.
        let mut mounts: Vec<_> = sandbox.mounts.iter().collect();
        mounts.sort_by_key(|(_, mount)| &mount.drive);
        for (path, mount) in mounts {
            let find = || self.mountable_drive(&sandbox.project, &sandbox.settings, path, mount);
            let is_writable = mount.mode == MountMode::ReadWrite;
            if !is_writable {
                self.catch_up(&find().await?).await?;
            }
            let _unreserved = match reserved {
                None if is_writable => {
                    Some(self.drive_locks.unreserved(&sandbox.project, &mount.drive).await)
                }
                _ => None,
            };
            let _lock = self.drive_locks.change(&sandbox.project, &mount.drive).await;
            let mut drive = find().await?;
            if is_writable {
                self.check_unattached(&drive).await?;
            }
            let before = (drive.initialized, drive.account);
            let own = match (&self.cluster, is_writable) {
                (Some(_), _) => self.check_out(&drive).await?,
                (None, true) => self.audit(&mut drive).await.map(|()| drive.volume.clone())?,
                (None, false) => self.freeze(&mut drive).await?,
            };
            let mount = Mount {
                drive: own,
                path: path.clone(),
                quota: is_writable.then(|| limit::quota(&drive)),
                size: Some(limit::size_limit(&drive)),
            };
            let attachment = Attachment { drive: drive.id.clone(), mount };
            let writer = writer(session, &attachment);
            session.drives.push(attachment);
            if is_writable {
                (drive.initialized, drive.updated_at) = (true, clock::unique());
                let matters = before != (drive.initialized, drive.account);
                let durability = if matters { Durability::Disk } else { Durability::Process };
                self.store.commit(Batch::new().put(&drive).put(&writer), durability).await?;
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

    async fn freeze(&self, drive: &mut DriveRecord) -> Result<VolumeId> {
        if !drive.account.lent {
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

//! Drives in a session: attached before its launch, and released when it is discarded.
//!
//! The session's record lists its attachments, and no drive's record names its writer. So the commit
//! that ends a session also frees its drives, and start-up learns the writers from the sessions.

use std::collections::HashSet;

use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::Mount;
use forkyard_store::{Attachment, Batch, DriveRecord, Durability, SandboxRecord, SessionRecord};
use forkyard_wire::{DriveId, MountMode};

use super::{Writer, limit};
use crate::error::Result;
use crate::keeper::volume;
use crate::locks::lock;
use crate::{Control, clock};

impl Control {
    /// Adds the sandbox's drives to a session that is about to be launched. Even after a failure, the
    /// session lists what there is to release.
    pub(crate) async fn attach_drives(
        &self,
        sandbox: &SandboxRecord,
        session: &mut SessionRecord,
    ) -> Result<()> {
        // In one order, so that of two sessions that want the same drives, one gets them all.
        let mut mounts: Vec<_> = sandbox.mounts.iter().collect();
        mounts.sort_by_key(|(_, mount)| &mount.drive);
        let has_neighbours = mounts.len() > 1;
        for (path, mount) in mounts {
            let _lock = self.lock_drive(&sandbox.project, &mount.drive).await;
            let drive = self.mountable_drive(&sandbox.project, &sandbox.settings, path, mount).await?;
            let id = drive.id.clone();
            let (drive, quota) = match mount.mode {
                MountMode::ReadWrite => self.ready_to_write(drive, has_neighbours).await?,
                MountMode::Snapshot => (self.freeze(drive, has_neighbours).await?, None),
            };
            session.drives.push(Attachment { drive: id, mount: Mount { drive, path: path.clone(), quota } });
            self.note_writer(session);
        }
        Ok(())
    }

    /// Makes all that a session wrote to its drives survive a power cut. It must be powered off.
    pub(crate) async fn flush_drives(&self, session: &SessionRecord) -> Result<()> {
        for attachment in session.drives.iter().filter(|attachment| attachment.is_writable()) {
            self.keeper.flush_drive(attachment.mount.drive.clone()).await?;
        }
        Ok(())
    }

    /// Frees the drives of a session that is powered off, and deletes its frozen copies.
    pub(crate) async fn release_drives(&self, session: &SessionRecord) {
        lock(&self.writers).retain(|_, writer| writer.session != session.id);
        for attachment in session.drives.iter().filter(|attachment| !attachment.is_writable()) {
            self.delete_drive_volume(attachment.mount.drive.clone()).await;
        }
    }

    /// At start-up: gives the unfinished sessions their drives back, and lists the volumes in use.
    pub(crate) async fn recover_drives(&self, sessions: &[SessionRecord]) -> Result<HashSet<VolumeId>> {
        sessions.iter().for_each(|session| self.note_writer(session));
        let mounted = sessions.iter().flat_map(|session| &session.drives);
        let drives = self.store.all::<DriveRecord>().await?.into_iter().map(|drive| drive.volume);
        Ok(drives.chain(mounted.map(|attachment| attachment.mount.drive.clone())).collect())
    }

    fn note_writer(&self, session: &SessionRecord) {
        let (sandbox_name, slot) = (session.sandbox_name.clone(), session.slot);
        let writer = Writer { session: session.id.clone(), sandbox_name, slot };
        let writable = session.drives.iter().filter(|attachment| attachment.is_writable());
        lock(&self.writers).extend(writable.map(|attachment| (attachment.drive.clone(), writer.clone())));
    }

    /// Gives the drive's volume and its quota.
    async fn ready_to_write(
        &self,
        mut drive: DriveRecord,
        has_neighbours: bool,
    ) -> Result<(VolumeId, Option<u64>)> {
        self.check_unattached(&drive)?;
        self.audit(&mut drive).await?;
        let before = (drive.initialized, drive.account);
        drive.account.lent |= has_neighbours;
        drive.account.borrowed = has_neighbours;
        (drive.initialized, drive.updated_at) = (true, clock::unique());
        let matters = before != (drive.initialized, drive.account);
        let durability = if matters { Durability::Disk } else { Durability::Process };
        self.store.commit(Batch::new().put(&drive), durability).await?;
        let quota = limit::quota(&drive);
        Ok((drive.volume, Some(quota)))
    }

    async fn freeze(&self, mut drive: DriveRecord, has_neighbours: bool) -> Result<VolumeId> {
        if has_neighbours && !drive.account.lent {
            drive.account.lent = true;
            self.store.put(&drive).await?;
        }
        let copy = volume(DriveId::random());
        self.copy_drive(&drive, copy.clone()).await.map(|_| copy)
    }
}

//! Drives in a session: attached before its launch, and freed by the commit that ends it.

use std::collections::HashSet;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, clock, log_failure};
use forkyard_model::{MountMode, ProjectId, SandboxPatch};
use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::{DriveMount, MountPath};
use forkyard_store::{
    Attachment, Batch, DriveRecord, Durability, Mounts, SandboxRecord, SandboxSettings, SessionRecord, Store,
    WriterRecord,
};

use super::locks::{DriveLocks, ReservedDrives};
use super::records::DriveRecords;
use super::volumes::DriveVolumes;
use super::{limit, rules};
use crate::capacity::volume_limits::size_limit;

#[derive(Debug, new)]
pub struct DriveMounts {
    store: Store,
    drive_locks: Arc<DriveLocks>,
    drive_volumes: Arc<dyn DriveVolumes>,
    drive_records: Arc<DriveRecords>,
}

impl DriveMounts {
    /// Keeps a running sandbox's drives for its next session, or refuses if it could not mount them.
    pub async fn reserve(&self, sandbox: &SandboxRecord) -> Result<ReservedDrives> {
        let names = sandbox.mounts.values().map(|mount| mount.drive.as_str()).collect();
        let reserved = self.drive_locks.reserve(&sandbox.project, names).await;
        for (path, mount) in &sandbox.mounts {
            let drive = self.mountable_drive(&sandbox.project, &sandbox.settings, path, mount).await?;
            let is_own = self
                .drive_records
                .writer_of(&drive)
                .await?
                .is_some_and(|it| it.session == sandbox.current_session);
            if mount.mode == MountMode::ReadWrite && !is_own {
                self.drive_records.check_unattached(&drive).await?;
            }
        }
        Ok(reserved)
    }

    /// Adds the sandbox's drives to a session that is about to be launched. Even after a failure, the
    /// session lists what there is to release.
    pub async fn attach(
        &self,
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
                self.drive_volumes.catch_up(&find().await?).await?;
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
                self.drive_records.check_unattached(&drive).await?;
            }
            let before = (drive.initialized, drive.account);
            let own = self.drive_volumes.open(&mut drive, is_writable).await?;
            let mount = DriveMount {
                drive: own,
                path: path.clone(),
                quota: is_writable.then(|| limit::quota(&drive)),
                size: Some(size_limit(&drive)),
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

    /// Saves all that a session wrote to its drives. It must be powered off.
    pub async fn flush(&self, session: &SessionRecord) -> Result<()> {
        for writer in writers(session) {
            self.drive_volumes.save(&writer).await?;
        }
        Ok(())
    }

    /// Deletes the volumes that were a powered-off session's own.
    pub async fn release(&self, session: &SessionRecord) {
        for attachment in
            session.drives.iter().filter(|it| self.drive_volumes.mounts_copies() || !it.is_writable())
        {
            self.drive_records.delete_volume(attachment.mount.drive.clone()).await;
        }
    }

    /// At start-up: lists the volumes in use.
    pub async fn recover(&self, sessions: &[SessionRecord]) -> Result<HashSet<VolumeId>> {
        let mounted = sessions.iter().flat_map(|session| &session.drives);
        let mut volumes: HashSet<_> = mounted.map(|attachment| attachment.mount.drive.clone()).collect();
        if !self.drive_volumes.mounts_copies() {
            volumes.extend(self.store.all::<DriveRecord>().await?.into_iter().map(|drive| drive.volume));
        }
        Ok(volumes)
    }

    /// The same for a sandbox that is being deleted. A failure stops that only if it would lose the writes.
    pub async fn flush_for_deletion(&self, session: &SessionRecord) -> Result<()> {
        let flushed = self.flush(session).await;
        if self.drive_volumes.mounts_copies() {
            return flushed;
        }
        log_failure(flushed);
        Ok(())
    }

    /// The mounts that a patch asks for, if any. Their drives must exist, but need not be free.
    pub async fn resolve(
        &self,
        project: &ProjectId,
        settings: &SandboxSettings,
        patch: &SandboxPatch,
    ) -> Result<Option<Mounts>> {
        let mounts = patch.mounts.as_ref().map(rules::parse).transpose()?;
        for (path, mount) in mounts.iter().flatten() {
            self.mountable_drive(project, settings, path, mount).await?;
        }
        Ok(mounts)
    }

    /// A missing drive is no 404, which on a resume the clients would take for a missing sandbox.
    async fn mountable_drive(
        &self,
        project: &ProjectId,
        SandboxSettings { region, .. }: &SandboxSettings,
        path: &MountPath,
        forkyard_model::Mount { drive: name, .. }: &forkyard_model::Mount,
    ) -> Result<DriveRecord> {
        let problem = match self.store.drive_named(project, name).await? {
            Some(drive) if drive.region == *region => return Ok(drive),
            Some(drive) => format!("is in the region {}, and the sandbox in {region}", drive.region),
            None => "does not exist in this project under that name".to_owned(),
        };
        Err(rules::invalid(format!("the drive '{name}' for '{path}' {problem}")).into())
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

//! Drives: making, forking, listing and deleting them.
//!
//! As with sandboxes, a volume is made before its record and deleted after it, so a crash leaves
//! only volumes that no record names. A drive's lock is taken after any sandbox's, and is held only
//! for the change at hand. What keeps a second writer out for a whole session is its [`WriterRecord`].

mod attach;
mod limit;
mod locks;
mod rules;
mod versions;

use std::sync::Arc;

use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_store::{Account, Batch, DriveRecord, Durability, Project, WriterRecord};
use forkyard_wire::{
    ApiError, Code, DRIVE_BLOCK_BYTES, Drive, DriveId, DriveList, DriveQuery, DriveRequest, PageQuery,
    ProjectId, check_name,
};

pub use self::limit::size_limit;
pub use self::locks::{DriveLocks, ReservedDrives};
use crate::error::{Result, log_failure, refuse};
use crate::keeper::volume;
use crate::lists::{page_request, show};
use crate::settings::DEFAULT_REGION;
use crate::{Control, clock};

const DEFAULT_SIZE: u64 = 1 << 40;

impl Control {
    pub async fn drives(&self, project: &Project, query: &DriveQuery, page: &PageQuery) -> Result<DriveList> {
        query.check()?;
        let page = self.store.drives(&project.id, query, page_request(page)?).await?;
        let (records, pagination) = show(page, |drive| drive);
        let mut drives = Vec::new();
        for record in records {
            drives.push(self.show_drive(record).await?);
        }
        Ok(DriveList { drives, pagination })
    }

    pub async fn get_drive(&self, project: &Project, name_or_id: &str) -> Result<Drive> {
        self.show_drive(self.drive_record(&project.id, name_or_id).await?).await
    }

    /// Also says whether this call made it.
    pub async fn get_or_create_drive(
        self: &Arc<Self>,
        project: Project,
        name: String,
        request: DriveRequest,
    ) -> Result<(Drive, bool)> {
        check_drive_name(&name)?;
        self.to_the_end(|control| async move {
            let _lock = control.drive_locks.change(&project.id, &name).await;
            if let Some(drive) = control.store.drive_named(&project.id, &name).await? {
                // The operator may have lowered the limit since.
                request.check(control.largest_drive().max(drive.max_bytes))?;
                check_agrees(&drive, &request)?;
                return Ok((control.show_drive(drive).await?, false));
            }
            request.check(control.largest_drive())?;
            control.admit().await?;
            control.storage.admit(&project).await?;
            let (id, now) = (DriveId::random(), clock::unique());
            let drive = DriveRecord {
                volume: volume(&id),
                id,
                project: project.id,
                name,
                region: request.region.unwrap_or_else(|| DEFAULT_REGION.to_owned()),
                max_bytes: request.max_size_bytes.unwrap_or(DEFAULT_SIZE.min(control.largest_drive())),
                version: None,
                parent: None,
                root: None,
                account: Account::default(),
                initialized: false,
                created_at: now,
                updated_at: now,
            };
            if control.cluster.is_none() {
                control.keeper.create_drive(drive.volume.clone(), None, None).await?;
            }
            control.record_new_volume(&drive, Batch::new()).await?;
            Ok((control.show_drive(drive).await?, true))
        })
        .await
    }

    /// Copies a drive as it is now, even beside its writer.
    pub async fn fork_drive(self: &Arc<Self>, project: Project, source: &str, name: String) -> Result<Drive> {
        check_drive_name(&name)?;
        let source = self.drive_record(&project.id, source).await?;
        self.to_the_end(|control| async move {
            control.catch_up(&source).await?;
            let _locks = control.drive_locks.change_both(&project.id, [&source.name, &name]).await;
            let mut source = control.drive_record(&project.id, source.id.as_ref()).await?;
            if control.store.drive_named(&project.id, &name).await?.is_some() {
                return refuse(Code::Conflict, format_args!("A drive named '{name}' already exists."));
            }
            if !source.initialized {
                let message = format!("The drive '{}' has never been mounted `read-write`.", source.name);
                return refuse(Code::DriveNotInitialized, message);
            }
            control.admit().await?;
            control.storage.admit(&project).await?;
            let (id, now) = (DriveId::random(), clock::unique());
            // In a cluster it shares the source's version.
            let charged =
                if control.cluster.is_some() { 0 } else { control.copy_drive(&source, volume(&id)).await? };
            let fork = DriveRecord {
                volume: volume(&id),
                id,
                name,
                parent: Some(source.id.clone()),
                root: Some(source.root.clone().unwrap_or_else(|| source.id.clone())),
                account: limit::fork(&mut source.account, charged),
                created_at: now,
                updated_at: now,
                ..source.clone()
            };
            control.record_new_volume(&fork, Batch::new().put(&source)).await?;
            control.show_drive(fork).await
        })
        .await
    }

    /// Its forks, and the sessions that have it mounted as a snapshot, are unharmed.
    pub async fn delete_drive(self: &Arc<Self>, project: Project, name_or_id: &str) -> Result<Drive> {
        let drive = self.drive_record(&project.id, name_or_id).await?;
        self.to_the_end(|control| async move {
            let _unreserved = control.drive_locks.unreserved(&project.id, &drive.name).await;
            let _lock = control.drive_locks.change(&project.id, &drive.name).await;
            let drive = control.drive_record(&project.id, drive.id.as_ref()).await?;
            control.check_unattached(&drive).await?;
            control
                .store
                .commit(control.keeper.unclaim(Batch::new().remove(&drive), &drive.volume), Durability::Disk)
                .await?;
            control.delete_drive_volume(drive.volume.clone()).await;
            control.show_drive(drive).await
        })
        .await
    }

    async fn drive_record(&self, project: &ProjectId, name_or_id: &str) -> Result<DriveRecord> {
        let found = match as_id(name_or_id) {
            Some(id) => self.store.get::<DriveRecord>(&id).await?.filter(|drive| drive.project == *project),
            None => self.store.drive_named(project, name_or_id).await?,
        };
        let missing = || format!("There is no drive '{name_or_id}' in this project.");
        found.ok_or_else(|| Code::NotFound.because(missing()).into())
    }

    /// Gives the bytes that are charged to `source`.
    async fn copy_drive(&self, source: &DriveRecord, copy: VolumeId) -> Result<u64> {
        let writer = self.writer_of(source).await?;
        if let Some(writer) = &writer {
            self.flush(&writer.session).await?;
        }
        let freeze = writer.as_ref().map(|writer| writer.slot);
        let charged = self.keeper.create_drive(copy, Some(source.volume.clone()), freeze).await?;
        if let Some(live) = writer.and_then(|writer| self.live(&writer.session)) {
            log_failure(self.volume_limits.excuse_drive_copy(&live, &source.id).await);
        }
        Ok(charged)
    }

    /// Commits a drive whose volume has just been made, or else deletes the volume.
    async fn record_new_volume(&self, drive: &DriveRecord, batch: Batch) -> Result<()> {
        let recorded = self.store.commit(batch.put(drive), Durability::Disk).await;
        if recorded.is_err() {
            self.delete_drive_volume(drive.volume.clone()).await;
        }
        Ok(recorded?)
    }

    async fn delete_drive_volume(&self, volume: VolumeId) {
        log_failure(self.keeper.delete(VolumeKind::Drive, volume).await);
    }

    async fn writer_of(&self, drive: &DriveRecord) -> Result<Option<WriterRecord>> {
        Ok(self.store.get(&drive.id).await?)
    }

    async fn check_unattached(&self, drive: &DriveRecord) -> Result<()> {
        let Some(WriterRecord { sandbox_name, .. }) = self.writer_of(drive).await? else { return Ok(()) };
        let name = &drive.name;
        let message = format!("The drive '{name}' is mounted `read-write` by the sandbox '{sandbox_name}'.");
        refuse(Code::DriveAttached, message)
    }

    fn largest_drive(&self) -> u64 {
        self.config.drive_limit / DRIVE_BLOCK_BYTES * DRIVE_BLOCK_BYTES
    }

    async fn show_drive(&self, drive: DriveRecord) -> Result<Drive> {
        let (current_session_id, current_sandbox_name) =
            self.writer_of(&drive).await?.map(|writer| (writer.session, writer.sandbox_name)).unzip();
        Ok(Drive {
            id: drive.id,
            name: drive.name,
            project_id: drive.project,
            region: drive.region,
            max_size_bytes: drive.max_bytes,
            parent_drive_id: drive.parent,
            root_drive_id: drive.root,
            current_session_id,
            current_sandbox_name,
            created_at: drive.created_at,
            updated_at: drive.updated_at,
        })
    }
}

/// Only text of an id's full length counts, which leaves `drv_cache` free to be a name.
fn as_id(text: &str) -> Option<DriveId> {
    const ID_LENGTH: usize = 32;
    text.parse().ok().filter(|_| text.len() == ID_LENGTH)
}

fn check_drive_name(name: &str) -> Result<(), ApiError> {
    check_name("name", name)?;
    as_id(name).map_or(Ok(()), |_| Err(ApiError::invalid("name", "it has the form of a drive's id")))
}

fn check_agrees(drive: &DriveRecord, request: &DriveRequest) -> Result<()> {
    let conflict = |field, value: &dyn std::fmt::Display| {
        let message = format!("The drive '{}' already exists, and its `{field}` is {value}.", drive.name);
        refuse(Code::Conflict, message)
    };
    match (request.max_size_bytes, &request.region) {
        (Some(size), _) if size != drive.max_bytes => conflict("maxSizeBytes", &drive.max_bytes),
        (_, Some(region)) if *region != drive.region => conflict("region", &drive.region),
        _ => Ok(()),
    }
}

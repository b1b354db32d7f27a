//! Making, forking, listing and deleting drives.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, clock, refuse};
use forkyard_model::{
    ApiError, Code, DEFAULT_REGION, DRIVE_BLOCK_BYTES, DriveFilter, DriveId, DriveSpec, PageQuery, check_name,
};
use forkyard_runtime::{KeeperClient, volume};
use forkyard_store::{
    Batch, DriveAccount, DriveRecord, Durability, Page, PageRequest, ProjectRecord, Store, WriterRecord,
};

use super::limit;
use super::locks::DriveLocks;
use super::records::{DriveRecords, as_id};
use super::volumes::DriveVolumes;
use crate::capacity::host_disk::HostDisk;
use crate::capacity::shares::StorageShares;

const DEFAULT_SIZE: u64 = 1 << 40;

#[derive(Debug)]
pub struct DriveInfo {
    pub record: DriveRecord,
    pub writer: Option<WriterRecord>,
}

#[derive(Debug, new)]
pub struct Drives {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    shares: Arc<StorageShares>,
    drive_locks: Arc<DriveLocks>,
    drive_volumes: Arc<dyn DriveVolumes>,
    disk: Arc<HostDisk>,
    drive_records: Arc<DriveRecords>,
    drive_limit: u64,
}

impl Drives {
    pub async fn list(
        &self,
        project: &ProjectRecord,
        filter: &DriveFilter,
        page: &PageQuery,
    ) -> Result<Page<DriveInfo>> {
        let page = self.store.drives(&project.id, filter, PageRequest::try_from(page)?).await?;
        let mut records = Vec::new();
        for record in page.records {
            records.push(self.describe(record).await?);
        }
        Ok(Page { records, next: page.next })
    }

    pub async fn get(&self, project: &ProjectRecord, name_or_id: &str) -> Result<DriveInfo> {
        self.describe(self.drive_records.find(&project.id, name_or_id).await?).await
    }

    /// Also says whether this call made it.
    pub async fn get_or_create(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        spec: DriveSpec,
    ) -> Result<(DriveInfo, bool)> {
        check_drive_name(&name)?;
        self.operations
            .run(self, |this| async move {
                let _lock = this.drive_locks.change(&project.id, &name).await;
                if let Some(drive) = this.store.drive_named(&project.id, &name).await? {
                    // The operator may have lowered the limit since.
                    spec.check(this.largest_drive().max(drive.max_bytes))?;
                    check_agrees(&drive, &spec)?;
                    return Ok((this.describe(drive).await?, false));
                }
                spec.check(this.largest_drive())?;
                this.disk.admit().await?;
                this.shares.admit(&project).await?;
                let (id, now) = (DriveId::random(), clock::unique());
                let drive = DriveRecord {
                    volume: volume(&id),
                    id,
                    project: project.id,
                    name,
                    region: spec.region.unwrap_or_else(|| DEFAULT_REGION.to_owned()),
                    max_bytes: spec.max_bytes.unwrap_or(DEFAULT_SIZE.min(this.largest_drive())),
                    version: None,
                    parent: None,
                    root: None,
                    account: DriveAccount::default(),
                    initialized: false,
                    created_at: now,
                    updated_at: now,
                };
                this.drive_volumes.create(&drive).await?;
                this.drive_records.record_new_volume(&drive, Batch::new()).await?;
                Ok((this.describe(drive).await?, true))
            })
            .await
    }

    /// Copies a drive as it is now, even beside its writer.
    pub async fn fork(
        self: &Arc<Self>,
        project: ProjectRecord,
        source: &str,
        name: String,
    ) -> Result<DriveInfo> {
        check_drive_name(&name)?;
        let source = self.drive_records.find(&project.id, source).await?;
        self.operations
            .run(self, |this| async move {
                this.drive_volumes.catch_up(&source).await?;
                let _locks = this.drive_locks.change_both(&project.id, [&source.name, &name]).await;
                let mut source = this.drive_records.find(&project.id, source.id.as_ref()).await?;
                if this.store.drive_named(&project.id, &name).await?.is_some() {
                    return refuse(Code::Conflict, format_args!("A drive named '{name}' already exists."));
                }
                if !source.initialized {
                    let message = format!("The drive '{}' has never been mounted `read-write`.", source.name);
                    return refuse(Code::DriveNotInitialized, message);
                }
                this.disk.admit().await?;
                this.shares.admit(&project).await?;
                let (id, now) = (DriveId::random(), clock::unique());
                let charged = this.drive_volumes.fork(&source, volume(&id)).await?;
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
                this.drive_records.record_new_volume(&fork, Batch::new().put(&source)).await?;
                this.describe(fork).await
            })
            .await
    }

    /// Its forks, and the sessions that have it mounted as a snapshot, are unharmed.
    pub async fn delete(self: &Arc<Self>, project: ProjectRecord, name_or_id: &str) -> Result<DriveInfo> {
        let drive = self.drive_records.find(&project.id, name_or_id).await?;
        self.operations
            .run(self, |this| async move {
                let _unreserved = this.drive_locks.unreserved(&project.id, &drive.name).await;
                let _lock = this.drive_locks.change(&project.id, &drive.name).await;
                let drive = this.drive_records.find(&project.id, drive.id.as_ref()).await?;
                this.drive_records.check_unattached(&drive).await?;
                this.store
                    .commit(this.keeper.unclaim(Batch::new().remove(&drive), &drive.volume), Durability::Disk)
                    .await?;
                this.drive_records.delete_volume(drive.volume.clone()).await;
                this.describe(drive).await
            })
            .await
    }

    fn largest_drive(&self) -> u64 {
        self.drive_limit / DRIVE_BLOCK_BYTES * DRIVE_BLOCK_BYTES
    }

    async fn describe(&self, record: DriveRecord) -> Result<DriveInfo> {
        Ok(DriveInfo { writer: self.drive_records.writer_of(&record).await?, record })
    }
}

fn check_drive_name(name: &str) -> Result<(), ApiError> {
    check_name("name", name)?;
    as_id(name).map_or(Ok(()), |_| Err(ApiError::invalid("name", "it has the form of a drive's id")))
}

fn check_agrees(drive: &DriveRecord, spec: &DriveSpec) -> Result<()> {
    let conflict = |field, value: &dyn std::fmt::Display| {
        let message = format!("The drive '{}' already exists, and its `{field}` is {value}.", drive.name);
        refuse(Code::Conflict, message)
    };
    match (spec.max_bytes, &spec.region) {
        (Some(size), _) if size != drive.max_bytes => conflict("maxSizeBytes", &drive.max_bytes),
        (_, Some(region)) if *region != drive.region => conflict("region", &drive.region),
        _ => Ok(()),
    }
}

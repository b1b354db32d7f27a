//! Serving the requests by which the server divides the disks' pool among projects.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::ErrorKind;

use forkyard_linux::btrfs::{self, TreeItem};
use forkyard_protocol::keeper::{DiskUse, FailureKind, Reply, VolumeId, VolumeKind};
use forkyard_protocol::sharing::Tenant;
use forkyard_protocol::storage::{AccountRequest, MAX_PER_ACCOUNT_REQUEST, Writable};

use super::{Volumes, measure, open, set_quota};
use crate::error::{ErrorContext, Result, Unless, other};

impl Volumes {
    pub fn serve_accounts(&self, request: AccountRequest) -> Result<Reply> {
        let pool = &self.disks;
        match request {
            AccountRequest::Assign { account, volumes, with_sources } => {
                self.assign(account, bounded(volumes)?, with_sources)?
            }
            AccountRequest::Read { accounts } => {
                // In this order a write that comes in between counts against its account twice, not never.
                let used = bounded(accounts)?.into_iter().map(|account| pool.account_bytes(account));
                return Ok(Reply::Accounts(used.collect::<Result<_>>()?, pool.room()?));
            }
            AccountRequest::Limit { limits } => {
                bounded(limits)?
                    .into_iter()
                    .try_for_each(|(account, bytes)| pool.limit_account(account, bytes))?;
            }
            AccountRequest::ReadCharges { volumes } => {
                let charge = |(kind, id)| match open_if_present(kind, &id)? {
                    Some(volume) => Ok(pool.quota_use(&volume)?.used_bytes),
                    None => Ok(0),
                };
                let charges = bounded(volumes)?.into_iter().map(charge).collect::<Result<_>>()?;
                return Ok(Reply::Accounts(charges, pool.room()?));
            }
            AccountRequest::MeasureVolume { volume } => return self.measure_in_use(&volume).map(Reply::Size),
            AccountRequest::ReadQuota { volume } => return self.quota_use(&volume).map(Reply::Quota),
            AccountRequest::LimitVolume { volume, quota, excused } => {
                let (excused, (kind, id)) =
                    (excused.min(self.quota_use(&volume)?.used_bytes), volume.parts());
                set_quota(kind, id, quota.saturating_add(excused))?;
            }
            AccountRequest::Forecast { .. } => return Err(other("a forecast is not for the pool")),
            AccountRequest::Reclaim => pool.free_deleted()?,
        }
        Ok(Reply::Done)
    }

    pub fn assign(
        &self,
        account: Tenant,
        volumes: Vec<(VolumeKind, VolumeId)>,
        with_sources: bool,
    ) -> Result<()> {
        for (kind, id) in volumes {
            let Some(volume) = open_if_present(kind, &id)? else { continue };
            if with_sources {
                self.assign_sources(&volume, account)?;
            }
            self.disks.assign(btrfs::subvolume_id(&volume).step("identify the subvolume")?, account)?;
        }
        Ok(())
    }

    pub fn quota_use(&self, volume: &Writable) -> Result<DiskUse> {
        let (kind, id) = volume.parts();
        self.disks.quota_use(&open(kind, id)?)
    }

    /// Errs on the low side while the volume is being written to.
    fn measure_in_use(&self, volume: &Writable) -> Result<u64> {
        let (kind, id) = volume.parts();
        let volume = open(kind, id)?;
        // What is written during the walk may take the place of something that it has counted.
        let before = self.disks.unflushed_bytes(&volume)?;
        let held = measure(kind, id)?;
        // Until a commit, what has reached the tree still counts as unflushed too.
        btrfs::commit(&volume).step(format_args!("measure {id}"))?;
        Ok(held + before.min(self.disks.unflushed_bytes(&volume)?))
    }

    /// Assigns the subvolumes that wrote a volume's data. One extent tells for all of its transaction,
    /// since a snapshot, and so a commit, lies between any two writers of the same files.
    fn assign_sources(&self, volume: &File, account: Tenant) -> Result<()> {
        let (step, mut samples) = ("find who wrote a volume", HashMap::new());
        let note = |TreeItem { extent, .. }| {
            samples
                .extend(extent.filter(|extent| extent.bytes > 0).map(|extent| (extent.transaction, extent)));
        };
        btrfs::for_each_item(volume, note).step(step)?;
        let mut sources = HashSet::new();
        for extent in samples.into_values() {
            sources.extend(btrfs::extent_owner(volume, extent).unless(ErrorKind::NotFound).step(step)?);
        }
        sources.into_iter().try_for_each(|source| self.disks.assign(source, account))
    }
}

pub fn bounded<T>(list: Vec<T>) -> Result<Vec<T>> {
    if list.len() <= MAX_PER_ACCOUNT_REQUEST {
        Ok(list)
    } else {
        Err(other("the request's list is too long"))
    }
}

fn open_if_present(kind: VolumeKind, id: &VolumeId) -> Result<Option<File>> {
    // Its subvolume's number would name another subvolume in the disks' pool.
    if kind == VolumeKind::Image {
        return Err(other("images are in no account"));
    }
    match open(kind, id) {
        Err(error) if error.kind == FailureKind::Missing => Ok(None),
        opened => opened.map(Some),
    }
}

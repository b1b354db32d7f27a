//! Accounts: quota groups one level above the subvolumes' own, which add up what their members wrote.
//!
//! A subvolume's group outlives it for as long as a snapshot holds its data, and stays in its account.

use std::fs;
use std::io::ErrorKind;

use forkyard_linux::btrfs;
use forkyard_protocol::sensors::QUOTA_CHARGES;
use forkyard_protocol::sharing::Tenant;

use crate::error::{ErrorContext, Result, Unless};
use crate::host;
use crate::pool::BtrfsPool;

/// A quota group's level is in the bits of its id above these.
const NUMBER_BITS: u32 = 48;

impl BtrfsPool {
    /// Can be repeated. A subvolume whose quota group is gone has nothing to count.
    pub fn assign(&self, subvolume: u64, account: Tenant) -> Result<()> {
        if !fs::exists(self.statistics.join(format!("qgroups/0_{subvolume}"))).step("find a quota group")? {
            return Ok(());
        }
        let assigned = btrfs::assign_quota_group(&self.root, subvolume, self.ensure_account(account)?);
        assigned.unless(ErrorKind::AlreadyExists).map(drop).step("assign a volume to its account")
    }

    /// Includes writes that are still in memory.
    pub fn account_bytes(&self, account: Tenant) -> Result<u64> {
        let group = self.statistics.join(format!("qgroups/1_{}", number(account)));
        if !fs::exists(&group).step("find an account")? {
            return Ok(0);
        }
        QUOTA_CHARGES
            .iter()
            .try_fold(0, |sum: u64, name| Ok(sum.saturating_add(host::read_number(group.join(name))?)))
    }

    pub fn limit_account(&self, account: Tenant, bytes: u64) -> Result<()> {
        // The largest number would mean that there is no limit to set.
        btrfs::set_quota(&self.root, self.ensure_account(account)?, bytes.min(u64::MAX - 1))
            .step("limit an account")
    }

    /// What has been written to a subvolume and has not been committed yet.
    pub fn unflushed_bytes(&self, subvolume: &fs::File) -> Result<u64> {
        host::read_number(self.quota_group(subvolume)?.join("rsv_data"))
    }

    /// Gives the id of its quota group.
    fn ensure_account(&self, account: Tenant) -> Result<u64> {
        let (step, group) = ("create an account", 1 << NUMBER_BITS | number(account));
        if !fs::exists(self.statistics.join(format!("qgroups/1_{}", number(account)))).step(step)? {
            btrfs::create_quota_group(&self.root, group).unless(ErrorKind::AlreadyExists).step(step)?;
        }
        Ok(group)
    }
}

fn number(Tenant(id): Tenant) -> u64 {
    id % (1 << NUMBER_BITS)
}

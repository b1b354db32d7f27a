//! The most that the keeper grants, whatever the server asks for. They are fixed before the server reads anything.

use forkyard_protocol::keeper::{FailureKind, Launch, Limits, MemoryRequest, Request, Tool};
use forkyard_protocol::storage::{AccountRequest, Writable};
use serde::{Deserialize, Serialize};

use crate::error::{Result, failure};
use crate::host::{GIB, MIB};

/// Far more than the API accepts.
const MAX_MOUNTS: usize = 64;
/// What the server adds to a drive's size for its metadata.
const DRIVE_ALLOWANCE: u64 = MIB;

/// The operator's settings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceilings {
    pub vcpus: u32,
    pub memory_per_vcpu: u64,
    pub processes: u32,
    pub disk_bytes: u64,
    pub drive_bytes: u64,
    pub image_bytes: u64,
    /// Whether a paused sandbox may be moved to swap.
    pub swap: bool,
}

impl Ceilings {
    /// Refuses a machine that is too large, and lowers any quota that is.
    pub(crate) fn apply(&self, request: &mut Request) -> Result<()> {
        let lower = |quota: &mut u64, ceiling: u64| *quota = ceiling.min(*quota);
        match request {
            Request::CreateImage { quota, .. } => lower(quota, self.image_bytes),
            Request::Standby { limits, .. } => self.check(*limits)?,
            Request::SwapOut { .. } if !self.swap => {
                return Err(failure(FailureKind::OverLimit, "this server allows no swap"));
            }
            Request::Memory { request: MemoryRequest::Lend { limits, bytes }, .. } => {
                self.check(*limits)?;
                lower(bytes, self.saved_memory_bytes());
            }
            Request::Launch(Launch { limits, quota, mounts, .. }) => {
                self.check(*limits)?;
                within("mounts", mounts.len() as u64, 0, MAX_MOUNTS as u64)?;
                lower(quota, self.disk_bytes);
                for quota in mounts.iter_mut().filter_map(|mount| mount.quota.as_mut()) {
                    lower(quota, self.drive_bytes + DRIVE_ALLOWANCE);
                }
            }
            Request::Accounts(AccountRequest::LimitVolume { volume, quota, .. }) => match volume {
                Writable::Disk(_) => lower(quota, self.disk_bytes),
                Writable::Drive(_) => lower(quota, self.drive_bytes + DRIVE_ALLOWANCE),
            },
            // A layer may have been made under other settings, and no guest runs on what it is applied to.
            Request::RunTool { tool: Tool::Replay { quota, .. }, .. } => {
                lower(quota, 2 * (self.image_bytes + self.disk_bytes + self.drive_bytes));
            }
            _ => {}
        }
        Ok(())
    }

    /// The most that saving one guest's memory can take. Its commands' output is saved too.
    pub(crate) fn saved_memory_bytes(&self) -> u64 {
        self.memory_per_vcpu
            .saturating_mul(2 * u64::from(self.vcpus))
            .saturating_add(self.disk_bytes)
            .saturating_add(GIB)
    }

    fn check(&self, Limits { vcpus, memory_bytes, processes }: Limits) -> Result<()> {
        within("vCPUs", vcpus.into(), 1, self.vcpus.into())?;
        within("bytes of memory", memory_bytes, 1, self.memory_per_vcpu * u64::from(vcpus))?;
        within("processes", processes.into(), 1, self.processes.into())
    }
}

fn within(unit: &str, asked: u64, least: u64, most: u64) -> Result<()> {
    if (least..=most).contains(&asked) {
        return Ok(());
    }
    let message = format_args!("it has {asked} {unit}, and this server allows from {least} to {most}");
    Err(failure(FailureKind::OverLimit, message))
}

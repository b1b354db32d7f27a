//! Drives that are to be made or found, and the ways in which one can be mounted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::check::{self, require};
use crate::{ApiError, check_name};

/// A drive's size is a multiple of this.
pub const DRIVE_BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriveSort {
    #[default]
    CreatedAt,
    UpdatedAt,
    Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// The drive's name.
    pub drive: String,
    #[serde(default)]
    pub mode: MountMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MountMode {
    /// For one session at a time.
    #[default]
    ReadWrite,
    /// Read-only, and as the drive was when the session began. Also accepted as `read-only`.
    #[serde(alias = "read-only")]
    Snapshot,
}

#[derive(Clone, Debug)]
pub struct DriveSpec {
    pub region: Option<String>,
    pub max_bytes: Option<u64>,
}

impl DriveSpec {
    pub fn check(&self, largest: u64) -> Result<(), ApiError> {
        self.region.iter().try_for_each(|region| check_name("region", region))?;
        check::within("maxSizeBytes", self.max_bytes, DRIVE_BLOCK_BYTES..=largest)?;
        let whole = self.max_bytes.is_none_or(|size| size.is_multiple_of(DRIVE_BLOCK_BYTES));
        require(whole, "maxSizeBytes", format_args!("it must be a multiple of {DRIVE_BLOCK_BYTES}"))
    }
}

#[derive(Clone, Debug)]
pub struct DriveFilter {
    pub sort_by: DriveSort,
    pub name_prefix: Option<String>,
}

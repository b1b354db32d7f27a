//! Drives: named storage that outlasts the sandboxes that mount it.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::check::{self, require};
use crate::{ApiError, DriveId, Pagination, ProjectId, SessionId, check_name};

/// A drive's size is a multiple of this.
pub const DRIVE_BLOCK_BYTES: u64 = 4096;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drive {
    pub id: DriveId,
    pub name: String,
    pub project_id: ProjectId,
    pub region: String,
    pub max_size_bytes: u64,
    /// The drive that this was forked from.
    pub parent_drive_id: Option<DriveId>,
    /// The drive at the start of that line of forks.
    pub root_drive_id: Option<DriveId>,
    /// The session that has it mounted `read-write`.
    pub current_session_id: Option<SessionId>,
    pub current_sandbox_name: Option<String>,
    pub created_at: u64,
    pub updated_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DriveReply {
    pub drive: Drive,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DriveList {
    pub drives: Vec<Drive>,
    pub pagination: Pagination,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DriveRequest {
    pub project_id: Option<String>,
    pub region: Option<String>,
    /// A multiple of 4096.
    pub max_size_bytes: Option<u64>,
}

impl DriveRequest {
    pub fn check(&self, largest: u64) -> Result<(), ApiError> {
        self.region.iter().try_for_each(|region| check_name("region", region))?;
        check::within("maxSizeBytes", self.max_size_bytes, DRIVE_BLOCK_BYTES..=largest)?;
        let whole = self.max_size_bytes.is_none_or(|size| size.is_multiple_of(DRIVE_BLOCK_BYTES));
        require(whole, "maxSizeBytes", format_args!("it must be a multiple of {DRIVE_BLOCK_BYTES}"))
    }
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DriveForkRequest {
    pub project_id: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct DriveQuery {
    #[serde(default)]
    #[param(inline)]
    pub sort_by: DriveSort,
    /// Needs `sortBy=name`.
    pub name_prefix: Option<String>,
}

impl DriveQuery {
    pub fn check(&self) -> Result<(), ApiError> {
        let holds = self.name_prefix.is_none() || self.sort_by == DriveSort::Name;
        require(holds, "namePrefix", "it needs sortBy=name")
    }
}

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

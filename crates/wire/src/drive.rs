//! Drives: named storage that outlasts the sandboxes that mount it.

use forkyard_model::check::require;
use forkyard_model::{
    ApiError, DriveFilter, DriveId, DriveSort, DriveSpec, Pagination, ProjectId, SessionId,
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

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

impl From<DriveRequest> for DriveSpec {
    fn from(request: DriveRequest) -> Self {
        Self { region: request.region, max_bytes: request.max_size_bytes }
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
    pub fn into_filter(self) -> Result<DriveFilter, ApiError> {
        let Self { sort_by, name_prefix } = self;
        require(name_prefix.is_none() || sort_by == DriveSort::Name, "namePrefix", "it needs sortBy=name")?;
        Ok(DriveFilter { sort_by, name_prefix })
    }
}

//! A project's own settings.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ApiError, DAY, ProjectId, TeamId, check};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub team_id: TeamId,
    /// How long commands' output stays readable after its session has ended.
    pub log_retention: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProjectReply {
    pub project: Project,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProjectRequest {
    /// Up to a year. With 0, output goes when its session ends.
    pub log_retention: Option<u64>,
}

impl ProjectRequest {
    pub fn check(&self) -> Result<(), ApiError> {
        check::within("logRetention", self.log_retention, 0..=365 * DAY)
    }
}

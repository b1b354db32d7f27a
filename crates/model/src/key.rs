//! Keys and their roles.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{ApiError, DAY, Environment, KeyId, Pagination, ProjectId, TeamId, check, check_name};

const MIN_LIFETIME: u64 = 1000;
const MAX_LIFETIME: u64 = 3650 * DAY;

/// Each role may do all that those before it may. Whatever the role, a key reaches the sandboxes of its
/// own environment alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Looks, and changes nothing.
    Read,
    /// Uses sandboxes, snapshots, templates and drives.
    Run,
    /// Manages its environment's keys, quotas and settings.
    Admin,
    /// Manages its team's projects.
    Owner,
    /// Manages the server: its teams, images and pools.
    Operator,
}

impl Role {
    pub const ALL: [Self; 5] = [Self::Read, Self::Run, Self::Admin, Self::Owner, Self::Operator];
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub id: KeyId,
    pub name: String,
    pub role: Role,
    pub team_id: TeamId,
    pub team_name: String,
    pub project_id: ProjectId,
    pub project_name: String,
    pub environment: Environment,
    pub created_at: u64,
    /// The id of the key that made it, or the subject of the OIDC token.
    pub created_by: Option<String>,
    pub expires_at: Option<u64>,
    pub revoked_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewKeyReply {
    pub key: Key,
    /// The secret. It is never shown again.
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyList {
    pub keys: Vec<Key>,
    pub pagination: Pagination,
}

/// Each of `team`, `project` and `environment` is by default the caller's own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    pub name: String,
    pub role: Role,
    /// A name or an id.
    pub team: Option<String>,
    /// A name, or the id of one environment.
    pub project: Option<String>,
    pub environment: Option<Environment>,
    /// From a second to ten years. By default the key expires when its maker does, if ever.
    pub lifetime: Option<u64>,
}

impl KeyRequest {
    pub fn check(&self) -> Result<(), ApiError> {
        check_name("name", &self.name)?;
        check::within("lifetime", self.lifetime, MIN_LIFETIME..=MAX_LIFETIME)
    }
}

//! Teams, projects and their environments, with each environment's settings and quotas.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::rust::double_option;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{ApiError, DAY, Engine, ProjectId, TeamId, check, check_idle_pause, check_name};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Team {
    pub id: TeamId,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Environment {
    #[default]
    Development,
    Preview,
    Production,
}

impl Environment {
    pub const ALL: [Self; 3] = [Self::Development, Self::Preview, Self::Production];
}

impl fmt::Display for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// One environment of a project. The three share a name, and nothing else.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub environment: Environment,
    pub team_id: TeamId,
    pub team_name: String,
    /// How long commands' output stays readable after its session has ended.
    pub log_retention: u64,
    /// For sandboxes that name no engine.
    pub default_engine: Engine,
    /// No session starts behind a weaker one.
    pub minimum_engine: Engine,
    /// The `__idlePause` of new sandboxes that give none. 0 for never.
    pub default_idle_pause: u64,
    pub quotas: Quotas,
    pub usage: Usage,
}

/// An absent quota is no limit.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quotas {
    pub running_sandboxes: Option<u32>,
    /// Of the running sandboxes together. Memory follows from it.
    pub vcpus: Option<u32>,
    /// Creates, forks and resumes in any 60 seconds.
    pub starts_per_minute: Option<u32>,
    /// Disks, snapshots, drives, pulled images, output and records together.
    pub storage_bytes: Option<u64>,
}

/// What counts against each quota just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub running_sandboxes: usize,
    pub vcpus: usize,
    pub starts_per_minute: usize,
    #[serde(default)]
    pub storage_bytes: u64,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProjectRequest {
    pub name: String,
    /// A name or an id. By default the caller's own.
    pub team: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProjectRequest {
    /// Up to a year. With 0, output goes when its session ends.
    pub log_retention: Option<u64>,
    pub default_engine: Option<Engine>,
    /// Raising it raises the default too. Sessions that are running carry on as they are.
    pub minimum_engine: Option<Engine>,
    /// For new sandboxes. 0 for never.
    pub default_idle_pause: Option<u64>,
    pub quotas: Option<QuotasRequest>,
}

impl ProjectRequest {
    pub fn check(&self) -> Result<(), ApiError> {
        // JavaScript would round a larger number.
        let storage = self.quotas.and_then(|quotas| quotas.storage_bytes.flatten());
        check::within("quotas.storageBytes", storage, 0..=(1 << 53) - 1)?;
        check_idle_pause("defaultIdlePause", self.default_idle_pause)?;
        check::within("logRetention", self.log_retention, 0..=365 * DAY)
    }
}

/// A number sets a quota, `null` lifts it, and one that is left out stays.
#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct QuotasRequest {
    #[serde(with = "double_option")]
    pub running_sandboxes: Option<Option<u32>>,
    #[serde(with = "double_option")]
    pub vcpus: Option<Option<u32>>,
    #[serde(with = "double_option")]
    pub starts_per_minute: Option<Option<u32>>,
    #[serde(with = "double_option")]
    pub storage_bytes: Option<Option<u64>>,
}

impl QuotasRequest {
    pub fn over(self, old: Quotas) -> Quotas {
        Quotas {
            running_sandboxes: self.running_sandboxes.unwrap_or(old.running_sandboxes),
            vcpus: self.vcpus.unwrap_or(old.vcpus),
            starts_per_minute: self.starts_per_minute.unwrap_or(old.starts_per_minute),
            storage_bytes: self.storage_bytes.unwrap_or(old.storage_bytes),
        }
    }
}

/// The name of a team or a project as it is stored: in lower case, and never mistakable for an id.
pub fn scope_name(field: &str, text: &str) -> Result<String, ApiError> {
    let name = text.trim().to_ascii_lowercase();
    check_name(field, &name)?;
    let like_an_id = name.starts_with("team_") || name.starts_with("prj_");
    check::require(!like_an_id, field, "only ids start with team_ or prj_")?;
    Ok(name)
}

//! Projects and the keys that open them.

use forkyard_wire::{DAY, ProjectId, TeamId};
use serde::{Deserialize, Serialize};

use crate::batch::Value;
use crate::{Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub team: TeamId,
    pub team_slug: String,
    /// Absent until the project chooses.
    pub log_retention: Option<u64>,
}

impl Project {
    /// How long output stays after its session has ended.
    pub fn log_retention(&self) -> u64 {
        self.log_retention.unwrap_or(DAY)
    }
}

impl Record for Project {
    const TABLE: &'static str = "projects";
    type Id = ProjectId;

    fn id(&self) -> &ProjectId {
        &self.id
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRecord {
    /// The key's SHA-256, in hexadecimal.
    pub hash: String,
    pub project: ProjectId,
    pub created_at: u64,
}

impl Record for KeyRecord {
    const TABLE: &'static str = "keys";
    type Id = str;

    fn id(&self) -> &str {
        &self.hash
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("project", Value::text(&self.project))]
    }
}

impl Store {
    pub async fn project_of_key(&self, hash: &str) -> Result<Option<Project>, Error> {
        self.select()
            .filter("id = (SELECT project FROM keys WHERE id = ?)", [Value::text(hash)])
            .first()
            .await
    }
}

//! Teams, their projects, and the keys that open them.

use forkyard_model::{DAY, Engine, Environment, KeyId, ProjectId, Quotas, Role, SortOrder, TeamId};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Page, PageRequest, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TeamRecord {
    pub id: TeamId,
    pub name: String,
}

impl Record for TeamRecord {
    const TABLE: &'static str = "teams";
    type Id = TeamId;

    fn id(&self) -> &TeamId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("name", Value::text(&self.name))]
    }
}

/// One environment of a project: the scope that every other record belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProjectRecord {
    pub id: ProjectId,
    pub name: String,
    #[serde(default)]
    pub environment: Environment,
    pub team: TeamId,
    pub team_slug: String,
    /// Absent until the project chooses.
    pub log_retention: Option<u64>,
    #[serde(default)]
    pub default_engine: Engine,
    #[serde(default)]
    pub minimum_engine: Engine,
    #[serde(default)]
    pub default_idle_pause: u64,
    #[serde(default)]
    pub quotas: Quotas,
    /// Set for one request, and never stored.
    #[serde(skip)]
    pub aliases: Aliases,
    /// Likewise: the request is to start its sandboxes on this node, if it can.
    #[serde(skip)]
    pub is_placed: bool,
}

/// What an outside issuer's token calls the team and the project. Clients send those names back.
#[derive(Clone, Debug, Default)]
pub struct Aliases {
    pub team: Vec<String>,
    pub project: Vec<String>,
}

impl ProjectRecord {
    /// How long output stays after its session has ended.
    pub fn log_retention(&self) -> u64 {
        self.log_retention.unwrap_or(DAY)
    }
}

impl Record for ProjectRecord {
    const TABLE: &'static str = "projects";
    type Id = ProjectId;

    fn id(&self) -> &ProjectId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("team", Value::text(&self.team)),
            ("name", Value::text(&self.name)),
            ("environment", Value::Text(self.environment.to_string())),
        ]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRecord {
    pub id: KeyId,
    /// The key's SHA-256, in hexadecimal.
    pub hash: String,
    pub name: String,
    pub role: Role,
    pub team: TeamId,
    pub project: ProjectId,
    pub created_at: u64,
    pub created_by: Option<String>,
    pub expires_at: Option<u64>,
    pub revoked_at: Option<u64>,
}

impl Record for KeyRecord {
    const TABLE: &'static str = "keys";
    type Id = KeyId;

    fn id(&self) -> &KeyId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("hash", Value::text(&self.hash)),
            ("team", Value::text(&self.team)),
            ("project", Value::text(&self.project)),
            ("role", Value::Text(self.role.to_string())),
            ("created_at", Value::number(self.created_at)),
        ]
    }
}

impl Store {
    pub async fn team_named(&self, name: &str) -> Result<Option<TeamRecord>, Error> {
        self.select().equal("name", name).first().await
    }

    pub async fn projects_of(&self, team: &TeamId) -> Result<Vec<ProjectRecord>, Error> {
        self.select().equal("team", team).sorted("name", SortOrder::Asc).all().await
    }

    pub async fn project_named(
        &self,
        team: &str,
        name: &str,
        environment: Environment,
    ) -> Result<Option<ProjectRecord>, Error> {
        let select =
            self.select().filter("team = (SELECT id FROM teams WHERE name = ?)", [Value::text(team)]);
        select.equal("name", name).equal("environment", environment.to_string()).first().await
    }

    pub async fn key_with_hash(&self, hash: &str) -> Result<Option<KeyRecord>, Error> {
        self.select().equal("hash", hash).first().await
    }

    /// The keys that one with `role` in `home` manages.
    pub async fn keys_under(
        &self,
        role: Role,
        home: &ProjectRecord,
        page: PageRequest<'_>,
    ) -> Result<Page<KeyRecord>, Error> {
        let reached = match role {
            Role::Operator => self.select(),
            Role::Owner => self.select().equal("team", &home.team),
            _ => self.select().equal("project", &home.id),
        };
        let higher = Role::ALL.into_iter().filter(|other| *other > role);
        let managed =
            higher.fold(reached, |keys, other| keys.filter("role <> ?", [Value::Text(other.to_string())]));
        managed.page("created_at", page).await
    }
}

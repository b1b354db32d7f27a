//! What each project has pulled from registries, and its logins to them.

use forkyard_model::{ImageId, ProjectId, Reference, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Batch, Error, Record, Sealed, Store};

/// A project's own name for an image, and its right to use it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PulledImage {
    /// From [`Self::id_of`].
    pub id: String,
    pub project: ProjectId,
    pub reference: String,
    pub image: ImageId,
    pub pulled_at: u64,
    /// From then on it stays only while one of the project's sandboxes has the image.
    pub expires_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginRecord {
    /// From [`Self::id_of`].
    pub id: String,
    pub project: ProjectId,
    pub registry: String,
    /// Sealed to the id, so that a change to the database alone cannot send it to another registry.
    pub login: Sealed,
    pub updated_at: u64,
}

impl PulledImage {
    pub fn id_of(project: &ProjectId, reference: &Reference) -> String {
        format!("{project}/{reference}")
    }
}

impl LoginRecord {
    /// No secret has such an id, so neither's sealed value opens as the other's.
    pub fn id_of(project: &ProjectId, registry: &str) -> String {
        format!("{project}@{registry}")
    }
}

impl Record for PulledImage {
    const TABLE: &'static str = "pulled_images";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("project", Value::text(&self.project)),
            ("image", Value::text(&self.image)),
            ("expires_at", Value::number(self.expires_at.unwrap_or(0))),
        ]
    }
}

impl Record for LoginRecord {
    const TABLE: &'static str = "registry_logins";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("project", Value::text(&self.project))]
    }
}

impl Store {
    pub async fn pulled_images(&self, project: &ProjectId) -> Result<Vec<PulledImage>, Error> {
        self.select().equal("project", project).sorted("id", SortOrder::Asc).all().await
    }

    pub async fn has_pulled(&self, project: &ProjectId, image: &ImageId) -> Result<bool, Error> {
        let pulled = self.select::<PulledImage>().equal("project", project).equal("image", image);
        Ok(pulled.first().await?.is_some())
    }

    pub async fn logins(&self, project: &ProjectId) -> Result<Vec<LoginRecord>, Error> {
        self.select().equal("project", project).sorted("id", SortOrder::Asc).all().await
    }
}

impl Batch {
    pub fn remove_pulls_expired_by(self, now: u64) -> Self {
        let sql = "DELETE FROM pulled_images WHERE expires_at BETWEEN 1 AND $1 AND NOT EXISTS
            (SELECT 1 FROM sandboxes WHERE image = pulled_images.image AND project = pulled_images.project)";
        self.with(Statement { sql: sql.to_owned(), values: vec![Value::number(now)] })
    }
}

//! Templates: names for snapshots.

use forkyard_model::{ProjectId, SnapshotId, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TemplateRecord {
    /// From [`Self::id_of`].
    pub id: String,
    pub project: ProjectId,
    pub name: String,
    pub snapshot: SnapshotId,
    /// Of the recipe that it was built from.
    pub hash: Option<String>,
    pub created_at: u64,
}

impl TemplateRecord {
    pub fn id_of(project: &ProjectId, name: &str) -> String {
        format!("{project}/{name}")
    }
}

impl Record for TemplateRecord {
    const TABLE: &'static str = "templates";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("project", Value::text(&self.project)), ("hash", Value::optional(self.hash.as_ref()))]
    }
}

impl Store {
    pub async fn templates(&self, project: &ProjectId) -> Result<Vec<TemplateRecord>, Error> {
        self.select().equal("project", project).sorted("id", SortOrder::Asc).all().await
    }

    pub async fn template_with_hash(
        &self,
        project: &ProjectId,
        hash: &str,
    ) -> Result<Option<TemplateRecord>, Error> {
        self.select().equal("project", project).equal("hash", hash).first().await
    }
}

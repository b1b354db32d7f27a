//! What governs sandboxes' traffic beside their own policies: ceilings, secrets and keys.

use forkyard_model::{PolicyRequest, ProjectId, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Record, Sealed, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CeilingRecord {
    pub project: ProjectId,
    /// It has no rules, and so no secrets.
    pub policy: PolicyRequest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretRecord {
    /// From [`Self::id_of`].
    pub id: String,
    pub project: ProjectId,
    pub name: String,
    /// Its hosts together with its headers, sealed to the id, so that a change to the database alone
    /// cannot send it elsewhere.
    pub request: Sealed,
    pub created_at: u64,
    pub updated_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SigningKeyRecord {
    pub id: String,
    /// PKCS #8, sealed to the id.
    pub key: Sealed,
}

/// The certificate authority that a disk trusts for the gateway.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuthorityRecord {
    pub certificate: String,
    /// Sealed to the project's id.
    pub key: Sealed,
}

impl SecretRecord {
    pub fn id_of(project: &ProjectId, name: &str) -> String {
        format!("{project}/{name}")
    }
}

impl Record for CeilingRecord {
    const TABLE: &'static str = "ceilings";
    type Id = ProjectId;

    fn id(&self) -> &ProjectId {
        &self.project
    }
}

impl Record for SecretRecord {
    const TABLE: &'static str = "secrets";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("project", Value::text(&self.project))]
    }
}

impl Record for SigningKeyRecord {
    const TABLE: &'static str = "signing_keys";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }
}

impl Store {
    pub async fn secrets(&self, project: &ProjectId) -> Result<Vec<SecretRecord>, Error> {
        self.select().equal("project", project).sorted("id", SortOrder::Asc).all().await
    }
}

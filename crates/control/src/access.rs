//! Keys.
//!
//! A key is shaped like a JWT, because Vercel's clients read their team and project out of one. Its
//! third part is 256 random bits rather than a signature: the server looks up the hash of the whole
//! key, and believes nothing that the claims say.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use forkyard_store::{Batch, Durability, KeyRecord, Project};
use forkyard_wire::{Code, ProjectId, TeamId};
use serde::{Deserialize, Serialize};

use crate::error::{During, Result, refuse};
use crate::{Control, clock};

const HEADER: &str = r#"{"alg":"none","typ":"JWT"}"#;
/// The year 2100. Clients try to refresh a key that is near its `exp`.
const DISTANT_EXPIRY: u64 = 4_102_444_800;

#[derive(Serialize, Deserialize)]
struct Claims {
    owner_id: TeamId,
    owner: String,
    project_id: ProjectId,
    project: String,
    exp: u64,
}

/// Makes the first key of a new server, for a new team and project that are both called `default`.
pub fn new_admin_key() -> String {
    let claims = Claims {
        owner_id: TeamId::random(),
        owner: "default".to_owned(),
        project_id: ProjectId::random(),
        project: "default".to_owned(),
        exp: DISTANT_EXPIRY,
    };
    let claims = serde_json::to_vec(&claims).expect("claims are plain fields");
    let secret: [u8; 32] = rand::random();
    [HEADER.as_bytes(), &claims, &secret].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

fn hash(key: &str) -> String {
    hex::encode(digest(&SHA256, key.as_bytes()))
}

impl Control {
    /// On a server that has no project yet, records `key` with the team and project that it names.
    pub async fn adopt_admin_key(&self, key: &str) -> Result<()> {
        if !self.store.all::<Project>().await?.is_empty() {
            return Ok(());
        }
        let claims =
            URL_SAFE_NO_PAD.decode(key.split('.').nth(1).unwrap_or_default()).during("read the first key")?;
        let claims: Claims = serde_json::from_slice(&claims).during("read the first key")?;
        let record =
            KeyRecord { hash: hash(key), project: claims.project_id.clone(), created_at: clock::now() };
        let project = Project {
            id: claims.project_id,
            name: claims.project,
            team: claims.owner_id,
            team_slug: claims.owner,
            log_retention: None,
        };
        Ok(self.store.commit(Batch::new().put(&project).put(&record), Durability::Disk).await?)
    }

    /// The project that `key` opens.
    pub async fn authenticate(&self, key: &str) -> Result<Project> {
        match self.store.project_of_key(&hash(key)).await? {
            Some(project) => Ok(project),
            None => refuse(Code::Forbidden, "This server does not know the key. Check FORKYARD_TOKEN."),
        }
    }
}

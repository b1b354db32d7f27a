//! The text of a key.
//!
//! A key is shaped like a JWT, because Vercel's clients read their team and project out of one. Its
//! third part is 256 random bits rather than a signature: the server looks up the hash of the whole
//! key, and believes nothing that the claims say.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use forkyard_model::{Environment, ProjectId, TeamId};
use forkyard_store::ProjectRecord;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Of the first team and of its first project.
pub const FIRST_NAME: &str = "default";
const HEADER: &str = r#"{"alg":"none","typ":"JWT"}"#;
/// The year 2100, whenever the key really expires: clients ask Vercel to refresh one that is near its `exp`.
const DISTANT_EXPIRY: u64 = 4_102_444_800;

#[derive(Serialize, Deserialize)]
pub struct Claims {
    pub owner_id: TeamId,
    owner: String,
    pub project_id: ProjectId,
    project: String,
    #[serde(default)]
    environment: Environment,
    exp: u64,
}

/// Makes the first key of a new server, which also chooses the ids of the first team and project.
pub fn new_admin_key() -> String {
    admin_key_from(rand::random(), rand::random())
}

pub fn admin_key_from(ids: [u8; 32], secret: [u8; 32]) -> String {
    let [team, project] = [&ids[..14], &ids[14..28]].map(hex::encode);
    write(
        secret,
        &Claims {
            owner_id: format!("team_{team}").parse().expect("it has the prefix, letters and digits"),
            owner: FIRST_NAME.to_owned(),
            project_id: format!("prj_{project}").parse().expect("it has the prefix, letters and digits"),
            project: FIRST_NAME.to_owned(),
            environment: Environment::default(),
            exp: DISTANT_EXPIRY,
        },
    )
}

pub fn new_key(project: &ProjectRecord) -> String {
    write(
        rand::random(),
        &Claims {
            owner_id: project.team.clone(),
            owner: project.team_slug.clone(),
            project_id: project.id.clone(),
            project: project.name.clone(),
            environment: project.environment,
            exp: DISTANT_EXPIRY,
        },
    )
}

fn write(secret: [u8; 32], claims: &Claims) -> String {
    let claims = serde_json::to_vec(claims).expect("claims are plain fields");
    [HEADER.as_bytes(), &claims, &secret].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

pub fn hash(key: &str) -> String {
    hex::encode(digest(&SHA256, key.as_bytes()))
}

pub fn unverified_claims<T: DeserializeOwned>(token: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

/// Our own keys name none.
pub fn claimed_issuer(token: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Issued {
        iss: String,
    }
    unverified_claims(token).map(|Issued { iss }| iss)
}

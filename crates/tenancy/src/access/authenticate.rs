//! Judging a request's key or token.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Locks, Records, Result, clock, refuse};
use forkyard_model::Code;
use forkyard_protocol::defuse;
use forkyard_store::{Aliases, KeyRecord, ProjectRecord, Store};
use tokio_util::sync::CancellationToken;

use super::actor::{Actor, KeyInUse, revoked};
use super::oidc::TokenVerifier;
use super::token;

const MAX_TOKEN_BYTES: usize = 16 * 1024;

#[derive(Debug, new)]
pub struct Authenticator {
    store: Store,
    verifiers: Vec<TokenVerifier>,
    /// By a key's hash, for as long as a request uses the key. Only ever shared.
    #[new(default)]
    revocations: Locks<String, CancellationToken>,
}

impl Authenticator {
    /// Judges a bearer token: an outside issuer's if it names one, or else one of our keys.
    pub async fn authenticate(&self, token: &str) -> Result<(ProjectRecord, Actor)> {
        if token.len() > MAX_TOKEN_BYTES {
            return refuse(Code::Forbidden, format_args!("The key is longer than {MAX_TOKEN_BYTES} bytes."));
        }
        match token::claimed_issuer(token) {
            Some(issuer) => self.authenticate_outsider(&issuer, token).await,
            None => self.authenticate_key(token).await,
        }
    }

    async fn authenticate_key(&self, token: &str) -> Result<(ProjectRecord, Actor)> {
        let hash = token::hash(token);
        // Taken before the record is read, so that a revocation shows in the one or the other.
        let revocation = Arc::new(self.revocations.shared(hash.clone()).await);
        let Some(key) = self.store.key_with_hash(&hash).await? else {
            return refuse(Code::Forbidden, "This server does not know the key. Check FORKYARD_TOKEN.");
        };
        if key.revoked_at.is_some() {
            return Err(revoked().into());
        }
        if key.expires_at.is_some_and(|expiry| expiry <= clock::now()) {
            return refuse(Code::Forbidden, "The key has expired. Ask an admin for a new one.");
        }
        let project = self.store.project_record(&key.project).await?;
        let KeyRecord { id, name, role, expires_at, .. } = key;
        Ok((project, Actor { role, name, expires_at, key: Some(KeyInUse { id, revocation }) }))
    }

    pub async fn end_requests_of(&self, hash: String) {
        self.revocations.shared(hash).await.cancel();
    }

    /// The record of a key, whether or not it is still valid.
    pub async fn key_of(&self, token: &str) -> Result<Option<KeyRecord>> {
        Ok(self.store.key_with_hash(&token::hash(token)).await?)
    }

    async fn authenticate_outsider(&self, issuer: &str, token: &str) -> Result<(ProjectRecord, Actor)> {
        let Some(verifier) = self.verifiers.iter().find(|verifier| verifier.issuer.is(issuer)) else {
            return refuse(
                Code::Forbidden,
                "This server does not trust the token's issuer. Its operator lists issuers with --oidc.",
            );
        };
        let claims = verifier.verify(token).await?;
        let name = defuse(claims["sub"].as_str().unwrap_or_default()).replace(['\n', '\t'], " ");
        let Some(rule) = verifier.issuer.rules.iter().find(|rule| rule.admits(&claims)) else {
            return refuse(Code::Forbidden, format_args!("No rule maps the token of '{name}' to a project."));
        };
        let Some(project) = self.store.project_named(&rule.team, &rule.project, rule.environment).await?
        else {
            return refuse(
                Code::Forbidden,
                format_args!(
                    "The token maps to the project {}/{}, which does not exist.",
                    rule.team, rule.project
                ),
            );
        };
        let texts = |names: [&str; 2]| {
            names.iter().filter_map(|name| claims[name].as_str()).map(Into::into).collect()
        };
        let aliases =
            Aliases { team: texts(["owner_id", "owner"]), project: texts(["project_id", "project"]) };
        // An `exp` that is no whole number leaves the token no time in which to make keys.
        let expires_at = Some(claims["exp"].as_u64().unwrap_or_default().saturating_mul(1000));
        Ok((ProjectRecord { aliases, ..project }, Actor { role: rule.role, name, expires_at, key: None }))
    }
}

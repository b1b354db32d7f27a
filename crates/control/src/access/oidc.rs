//! Accepting an outside issuer's token.
//!
//! The token chooses only among the issuers that the operator listed, and among that issuer's published
//! keys. The algorithm, the audience and where the keys come from are the operator's choice alone.

use std::sync::Arc;

use forkyard_protocol::defuse;
use forkyard_store::{Aliases, Project};
use forkyard_wire::{ApiError, Code};
use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use serde_json::Value;

use super::Actor;
use super::issuer::Issuer;
use super::key_set::KeySet;
use crate::Control;
use crate::error::{Result, refuse};

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;

#[derive(Debug)]
pub(super) struct Verifier {
    issuer: Issuer,
    validation: Validation,
    keys: Arc<KeySet>,
}

impl Verifier {
    pub fn new(issuer: &Issuer, extra_certificates: &[String]) -> Result<Self> {
        let mut validation = Validation::new(issuer.algorithm);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        validation.set_issuer(&[issuer.url.clone(), format!("{}/", issuer.url)]);
        validation.set_audience(&[&issuer.audience]);
        validation.validate_nbf = true;
        validation.leeway = LEEWAY_SECONDS;
        Ok(Self {
            issuer: issuer.clone(),
            validation,
            keys: KeySet::new(issuer.clone(), extra_certificates)?,
        })
    }

    async fn verify(&self, token: &str) -> Result<Value> {
        let pinned = self.issuer.algorithm;
        let Some(header) = jsonwebtoken::decode_header(token).ok().filter(|header| header.alg == pinned)
        else {
            return refuse(
                Code::Forbidden,
                format_args!("The token must be signed with its issuer's algorithm, {pinned:?}."),
            );
        };
        let key = self.keys.key(header.kid.as_deref().unwrap_or_default()).await?;
        Ok(jsonwebtoken::decode(token, &key, &self.validation).map_err(|error| refusal(error.kind()))?.claims)
    }
}

fn refusal(kind: &ErrorKind) -> ApiError {
    let problem = match kind {
        ErrorKind::ExpiredSignature => "has expired".to_owned(),
        ErrorKind::ImmatureSignature => "is not valid yet".to_owned(),
        ErrorKind::InvalidAudience => "is for another audience than this server expects".to_owned(),
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
            format!("has no valid claim `{claim}`")
        }
        _ => "does not bear its issuer's signature".to_owned(),
    };
    Code::Forbidden.because(format_args!("The token {problem}."))
}

impl Control {
    pub(super) async fn authenticate_outsider(&self, issuer: &str, token: &str) -> Result<(Project, Actor)> {
        let Some(verifier) = self.access.verifiers.iter().find(|verifier| verifier.issuer.is(issuer)) else {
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
        Ok((Project { aliases, ..project }, Actor { role: rule.role, name, expires_at, key: None }))
    }
}

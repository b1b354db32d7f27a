//! Accepting an outside issuer's token.
//!
//! The token chooses only among the issuers that the operator listed, and among that issuer's published
//! keys. The algorithm, the audience and where the keys come from are the operator's choice alone.

use std::sync::Arc;

use forkyard_common::{Result, refuse};
use forkyard_model::{ApiError, Code};
use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use serde_json::Value;

use super::issuer::{Issuers, OidcIssuer};
use super::key_set::KeySet;

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;

#[derive(Debug)]
pub struct TokenVerifier {
    pub(super) issuer: OidcIssuer,
    validation: Validation,
    keys: Arc<KeySet>,
}

impl TokenVerifier {
    /// One for each issuer that the operator lists.
    pub fn all(issuers: &Issuers, extra_certificates: &[String]) -> Result<Vec<Self>> {
        issuers.iter().map(|issuer| Self::new(issuer, extra_certificates)).collect()
    }

    fn new(issuer: &OidcIssuer, extra_certificates: &[String]) -> Result<Self> {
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

    pub async fn verify(&self, token: &str) -> Result<Value> {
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

//! The operator's list of OIDC issuers, and the rules that map their tokens to projects. No I/O.

use std::collections::HashSet;

use forkyard_common::Result;
use forkyard_model::{Environment, Role, scope_name};
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use url::{Host, Url};

/// A list that has passed every check that needs no network.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuers {
    #[serde(default, deserialize_with = "distinct")]
    issuer: Vec<OidcIssuer>,
}

impl Issuers {
    pub(super) fn iter(&self) -> impl Iterator<Item = &OidcIssuer> {
        self.issuer.iter()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct OidcIssuer {
    /// Without a slash at its end.
    #[serde(deserialize_with = "issuer_url")]
    pub url: String,
    #[serde(deserialize_with = "audience")]
    pub audience: String,
    #[serde(default = "rs256", deserialize_with = "public_key_algorithm")]
    pub algorithm: Algorithm,
    /// By default, what the issuer's discovery document says.
    pub keys_url: Option<SecureUrl>,
    #[serde(rename = "rule")]
    pub rules: Vec<ClaimRule>,
}

impl OidcIssuer {
    pub fn is(&self, url: &str) -> bool {
        self.url == url.trim_end_matches('/')
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClaimRule {
    #[serde(deserialize_with = "narrow_claims")]
    claims: Value,
    #[serde(deserialize_with = "name")]
    pub team: String,
    #[serde(deserialize_with = "name")]
    pub project: String,
    pub environment: Environment,
    pub role: Role,
}

impl ClaimRule {
    pub fn admits(&self, claims: &Value) -> bool {
        matches(&self.claims, claims)
    }
}

/// Text matches its equal or, if it ends in `*`, whatever starts with the rest. A table matches if all its
/// entries do. Of a list in the token, one item has to match.
fn matches(pattern: &Value, claim: &Value) -> bool {
    match (pattern, claim) {
        (_, Value::Array(items)) => items.iter().any(|item| matches(pattern, item)),
        (Value::Object(patterns), _) => patterns.iter().all(|(name, pattern)| matches(pattern, &claim[name])),
        (Value::String(pattern), Value::String(text)) => {
            pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
        }
        _ => pattern == claim,
    }
}

/// A URL whose answers nobody on the way can forge.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct SecureUrl(pub Url);

impl TryFrom<String> for SecureUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).map_err(|error| format!("{text:?} is not a URL: {error}"))?;
        let loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            _ => false,
        };
        if url.scheme() == "https" || (url.scheme() == "http" && loopback) {
            Ok(Self(url))
        } else {
            Err(format!("{text:?} must use https, unless it is at a loopback address"))
        }
    }
}

fn distinct<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OidcIssuer>, D::Error> {
    let issuers = Vec::<OidcIssuer>::deserialize(deserializer)?;
    let mut seen = HashSet::new();
    if let Some(repeated) = issuers.iter().find(|issuer| !seen.insert(&issuer.url)) {
        return Err(D::Error::custom(format_args!("the issuer {} is listed twice", repeated.url)));
    }
    Ok(issuers)
}

fn issuer_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?.trim().trim_end_matches('/').to_owned();
    SecureUrl::try_from(text.clone()).map(|_| text).map_err(D::Error::custom)
}

fn audience<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Some(String::deserialize(deserializer)?.trim().to_owned())
        .filter(|audience| !audience.is_empty())
        .ok_or_else(|| D::Error::custom("the audience is empty; give the `aud` of the issuer's tokens"))
}

fn rs256() -> Algorithm {
    Algorithm::RS256
}

/// With a shared secret in the published keys, anyone who read them could sign.
fn public_key_algorithm<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Algorithm, D::Error> {
    Some(Algorithm::deserialize(deserializer)?)
        .filter(|algorithm| algorithm.family() != AlgorithmFamily::Hmac)
        .ok_or_else(|| D::Error::custom("the algorithm must be one with public keys, such as RS256 or ES256"))
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    scope_name("name", &String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// GitHub gives any repository a token for any audience, so a rule that fits every token is a mistake.
fn narrow_claims<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let claims = Value::Object(Deserialize::deserialize(deserializer)?);
    check_pattern(&claims).map(|()| claims).map_err(D::Error::custom)
}

fn check_pattern(pattern: &Value) -> Result<(), &'static str> {
    match pattern {
        Value::Object(entries) if entries.is_empty() => Err("a rule must name at least one claim"),
        Value::Object(entries) => entries.values().try_for_each(check_pattern),
        Value::String(text) if text == "*" => Err("`*` alone would fit every token"),
        Value::String(text) if text.strip_suffix('*').unwrap_or(text).contains('*') => {
            Err("`*` can stand only at the end of a claim")
        }
        Value::Array(_) => Err("a claim takes one value; write a rule for each"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_named_claim_must_be_there_and_fit() {
        let pattern = json!({"sub": "repo:acme/web:*", "pod": {"namespace": "ci"}, "groups": "dev"});
        let fitting =
            json!({"sub": "repo:acme/web:main", "pod": {"namespace": "ci"}, "groups": ["x", "dev"]});
        assert!(matches(&pattern, &fitting));
        for (name, other) in [
            ("sub", json!("repo:acme/website:main")),
            ("sub", json!(7)),
            ("sub", Value::Null),
            ("pod", json!("ci")),
            ("pod", json!({"namespace": "ci2"})),
            ("groups", json!([])),
        ] {
            let mut claims = fitting.clone();
            claims[name] = other;
            assert!(!matches(&pattern, &claims), "{claims}");
        }
    }

    #[test]
    fn plain_http_is_for_loopback_alone() {
        for (url, secure) in [
            ("https://issuer.example", true),
            ("http://127.0.0.1:8000", true),
            ("http://[::1]", true),
            ("http://127.0.0.1.example", false),
            ("http://192.0.2.1", false),
            ("file:///keys", false),
        ] {
            assert_eq!(SecureUrl::try_from(url.to_owned()).is_ok(), secure, "{url}");
        }
    }
}

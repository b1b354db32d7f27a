//! Named secrets: headers that the gateway adds to the requests for certain hosts.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ApiError;
use crate::check::require;
use crate::policy::{Headers, Pattern, parse_pattern};

const MAX_HOSTS: usize = 64;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRequest {
    /// Domains as in a policy, but not `*` alone.
    pub hosts: Vec<String>,
    pub headers: BTreeMap<String, String>,
}

/// A secret that has been checked.
#[derive(Debug)]
pub struct Credential {
    pub hosts: Vec<Pattern>,
    pub headers: Headers,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    pub name: String,
    pub hosts: Vec<String>,
    pub header_names: Vec<String>,
    pub created_at: u64,
    pub updated_at: u64,
}

impl SecretRequest {
    pub fn parse(&self) -> Result<Credential, ApiError> {
        require((1..=MAX_HOSTS).contains(&self.hosts.len()), "hosts", format_args!("give 1 to {MAX_HOSTS}"))?;
        let hosts: Vec<_> =
            self.hosts.iter().map(|host| parse_pattern("hosts", host)).collect::<Result<_, _>>()?;
        let is_bound = hosts.iter().all(|host| host.to_string().contains(char::is_alphanumeric));
        require(is_bound, "hosts", "wildcards alone would give the secret to any host that a sandbox names")?;
        let headers = Headers::parse("headers", &self.headers)?;
        require(!headers.map.is_empty(), "headers", "give at least one")?;
        require(!headers.map.contains_key(http::header::HOST), "headers", "a secret cannot set `Host`")?;
        Ok(Credential { hosts, headers })
    }
}

impl fmt::Debug for SecretRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SecretRequest").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

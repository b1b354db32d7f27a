//! Network policies.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::ApiError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "mode", rename_all = "kebab-case")]
pub enum NetworkPolicy {
    AllowAll,
    DenyAll,
}

/// A policy in any of Vercel's forms, of which the modes `allow-all` and `deny-all` are accepted.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[schema(value_type = NetworkPolicy)]
pub struct PolicyRequest(Map<String, Value>);

impl PolicyRequest {
    pub fn parse(&self) -> Result<NetworkPolicy, ApiError> {
        const ONLY_MODES: &str = "the only policies are the modes `allow-all` and `deny-all`";
        if let Some(field) = self.0.keys().find(|field| *field != "mode") {
            return Err(ApiError::unsupported(format_args!("networkPolicy.{field}"), ONLY_MODES));
        }
        match self.0.get("mode").map(Value::as_str) {
            Some(Some("allow-all")) => Ok(NetworkPolicy::AllowAll),
            Some(Some("deny-all")) => Ok(NetworkPolicy::DenyAll),
            None | Some(Some("custom" | "default-allow" | "default-deny")) => {
                Err(ApiError::unsupported("networkPolicy.mode", ONLY_MODES))
            }
            Some(_) => Err(ApiError::invalid("networkPolicy.mode", ONLY_MODES)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_beside_a_mode_is_refused_rather_than_ignored() {
        let request: PolicyRequest =
            serde_json::from_str(r#"{"mode": "allow-all", "deniedCIDRs": ["192.0.2.0/24"]}"#).unwrap();
        assert!(request.parse().unwrap_err().message.contains("`networkPolicy.deniedCIDRs`"));
    }
}

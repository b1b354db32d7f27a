//! A policy as it is read back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Custom, Match, Policy};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "mode", rename_all = "kebab-case")]
pub enum NetworkPolicy {
    AllowAll,
    DenyAll,
    Custom(CustomSummary),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CustomSummary {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_domains: Vec<String>,
    #[serde(rename = "allowedCIDRs", skip_serializing_if = "Vec::is_empty")]
    pub allowed_cidrs: Vec<String>,
    #[serde(rename = "deniedCIDRs", skip_serializing_if = "Vec::is_empty")]
    pub denied_cidrs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    injection_rules: Vec<RuleSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    forward_rules: Vec<RuleSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    response_rules: Vec<RuleSummary>,
}

/// It has `headerNames`, `forwardURL` or `statusCode`, as its kind calls for.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RuleSummary {
    domain: String,
    header_names: Option<Vec<String>>,
    #[serde(rename = "forwardURL")]
    forward_url: Option<String>,
    status_code: Option<u16>,
    /// Which of `path`, `method`, `queryString` and `headers` the rule looks at.
    match_dimensions: Option<Vec<String>>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CeilingReply {
    /// Absent if the project has none.
    pub ceiling: Option<NetworkPolicy>,
}

impl Policy {
    pub fn summary(&self) -> NetworkPolicy {
        match self {
            Self::AllowAll => NetworkPolicy::AllowAll,
            Self::DenyAll => NetworkPolicy::DenyAll,
            Self::Custom(custom) => NetworkPolicy::Custom(summarise(custom)),
        }
    }
}

fn summarise(custom: &Custom) -> CustomSummary {
    let mut summary = CustomSummary {
        allowed_domains: custom.domains.iter().map(|domain| domain.pattern.to_string()).collect(),
        allowed_cidrs: custom.allowed_subnets.iter().map(ToString::to_string).collect(),
        denied_cidrs: custom.denied_subnets.iter().map(ToString::to_string).collect(),
        ..CustomSummary::default()
    };
    for domain in &custom.domains {
        for rule in &domain.rules {
            let common = RuleSummary {
                domain: domain.pattern.to_string(),
                match_dimensions: dimensions(&rule.condition),
                ..RuleSummary::default()
            };
            match &rule.action {
                Action::Transform(headers) => {
                    summary
                        .injection_rules
                        .push(RuleSummary { header_names: Some(headers.names.clone()), ..common });
                }
                Action::Forward(forward) => {
                    summary
                        .forward_rules
                        .push(RuleSummary { forward_url: Some(forward.given.clone()), ..common });
                }
                Action::Respond(response) => {
                    summary
                        .response_rules
                        .push(RuleSummary { status_code: Some(response.status.as_u16()), ..common });
                }
            }
        }
    }
    summary
}

fn dimensions(condition: &Match) -> Option<Vec<String>> {
    let all = [
        ("path", condition.path.is_some()),
        ("method", !condition.methods.is_empty()),
        ("queryString", !condition.query.is_empty()),
        ("headers", !condition.headers.is_empty()),
    ];
    let used: Vec<_> = all.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.to_owned()).collect();
    (!used.is_empty()).then_some(used)
}

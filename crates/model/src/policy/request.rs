//! The forms in which callers send a policy, and checking them into one.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::budget::PolicyBudget;
use super::matcher::MatchRequest;
use super::rule::{RuleRequest, TransformRequest};
use super::{Custom, Domain, Pattern, Policy};
use crate::ApiError;
use crate::check::{Checked, quoted, require};

const FIELD: &str = "networkPolicy";

/// A `mode` alone; or `allow` and `subnets` with no mode; or a mode that takes the other fields.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PolicyRequest {
    /// `allow-all` or `deny-all`, which stand alone; or `custom`, `default-allow` or `default-deny`.
    mode: Option<String>,
    allow: Option<AllowRequest>,
    subnets: Option<SubnetsRequest>,
    allowed_domains: Option<Vec<String>>,
    #[serde(rename = "allowedCIDRs")]
    allowed_cidrs: Option<Vec<String>>,
    #[serde(rename = "deniedCIDRs")]
    denied_cidrs: Option<Vec<String>>,
    injection_rules: Option<Vec<InjectionRequest>>,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(untagged)]
enum AllowRequest {
    Domains(Vec<String>),
    Rules(BTreeMap<String, Vec<RuleRequest>>),
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SubnetsRequest {
    allow: Option<Vec<String>>,
    deny: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct InjectionRequest {
    domain: String,
    headers: BTreeMap<String, String>,
    #[serde(rename = "match")]
    condition: Option<MatchRequest>,
}

impl PolicyRequest {
    pub fn parse(&self) -> Result<Policy, ApiError> {
        let current = [("allow", self.allow.is_some()), ("subnets", self.subnets.is_some())];
        let legacy = [
            ("allowedDomains", self.allowed_domains.is_some()),
            ("allowedCIDRs", self.allowed_cidrs.is_some()),
            ("deniedCIDRs", self.denied_cidrs.is_some()),
            ("injectionRules", self.injection_rules.is_some()),
        ];
        let mode = self.mode.as_deref();
        refuse_unless(mode.is_none(), &current, "it cannot stand beside a `mode`")?;
        let takes_lists = matches!(mode, Some("custom" | "default-allow" | "default-deny"));
        refuse_unless(takes_lists, &legacy, "it needs the mode `custom`")?;
        const MODES: &str =
            "the modes are `allow-all`, `deny-all`, `custom`, `default-allow` and `default-deny`";
        match mode {
            Some("allow-all") => Ok(Policy::AllowAll),
            Some("deny-all") => Ok(Policy::DenyAll),
            None => self.current_form().map(Policy::Custom),
            Some("custom") => self.legacy_form().map(Policy::Custom),
            Some("default-allow") => allow_the_rest(self.legacy_form()?),
            Some("default-deny") => {
                let custom = self.legacy_form()?;
                let allows_nothing = custom.domains.is_empty() && custom.allowed_subnets.is_empty();
                Ok(if allows_nothing { Policy::DenyAll } else { Policy::Custom(custom) })
            }
            Some(_) => Err(ApiError::invalid("networkPolicy.mode", MODES)),
        }
    }

    fn current_form(&self) -> Result<Custom, ApiError> {
        let mut draft = DraftPolicy::default();
        match &self.allow {
            Some(AllowRequest::Domains(domains)) => draft.allow_all_of("allow", domains)?,
            Some(AllowRequest::Rules(domains)) => {
                for (domain, rules) in domains {
                    let place = draft.allow("allow", domain)?;
                    for (index, rule) in rules.iter().enumerate() {
                        draft.add_rule(place, &format!("{FIELD}.allow.{domain}[{index}]"), rule)?;
                    }
                }
            }
            None => {}
        }
        if let Some(subnets) = &self.subnets {
            draft.custom.allowed_subnets = draft.subnets("subnets.allow", subnets.allow.as_deref())?;
            draft.custom.denied_subnets = draft.subnets("subnets.deny", subnets.deny.as_deref())?;
        }
        Ok(draft.custom)
    }

    /// A rule allows its domain, which is how the clients read such a policy back.
    fn legacy_form(&self) -> Result<Custom, ApiError> {
        let mut draft = DraftPolicy::default();
        draft.allow_all_of("allowedDomains", self.allowed_domains.as_deref().unwrap_or_default())?;
        for (index, injection) in self.injection_rules.iter().flatten().enumerate() {
            let place = draft.allow(&format!("injectionRules[{index}].domain"), &injection.domain)?;
            let rule = RuleRequest {
                condition: injection.condition.clone(),
                transform: Some(vec![TransformRequest { headers: Some(injection.headers.clone()) }]),
                ..RuleRequest::default()
            };
            draft.add_rule(place, &format!("{FIELD}.injectionRules[{index}]"), &rule)?;
        }
        draft.custom.allowed_subnets = draft.subnets("allowedCIDRs", self.allowed_cidrs.as_deref())?;
        draft.custom.denied_subnets = draft.subnets("deniedCIDRs", self.denied_cidrs.as_deref())?;
        Ok(draft.custom)
    }
}

/// No client can read the mode `default-allow` back, so it becomes what it means in the other modes.
fn allow_the_rest(mut custom: Custom) -> Result<Policy, ApiError> {
    if custom.denied_subnets.is_empty() && custom.domains.iter().all(|domain| domain.rules.is_empty()) {
        return Ok(Policy::AllowAll);
    }
    if !custom.domains.iter().any(|domain| domain.pattern.is_everything()) {
        custom.domains.push(Domain { pattern: parse_pattern(FIELD, "*")?, rules: Vec::new() });
    }
    Ok(Policy::Custom(custom))
}

fn refuse_unless(fitting: bool, fields: &[(&str, bool)], problem: &str) -> Checked {
    fields
        .iter()
        .try_for_each(|(name, given)| require(fitting || !given, format_args!("{FIELD}.{name}"), problem))
}

#[derive(Default)]
struct DraftPolicy {
    custom: Custom,
    budget: PolicyBudget,
}

impl DraftPolicy {
    /// Gives the domain's place in the list.
    fn allow(&mut self, field: &str, text: &str) -> Result<usize, ApiError> {
        let field = format!("{FIELD}.{field}");
        let pattern = parse_pattern(&field, text)?;
        let domains = &mut self.custom.domains;
        if let Some(place) = domains.iter().position(|domain| domain.pattern == pattern) {
            return Ok(place);
        }
        self.budget.domains.spend(&field)?;
        domains.push(Domain { pattern, rules: Vec::new() });
        Ok(domains.len() - 1)
    }

    fn allow_all_of(&mut self, field: &str, domains: &[String]) -> Checked {
        domains.iter().try_for_each(|domain| self.allow(field, domain).map(drop))
    }

    fn add_rule(&mut self, place: usize, field: &str, rule: &RuleRequest) -> Checked {
        self.custom.domains[place].rules.push(rule.parse(field, &mut self.budget)?);
        Ok(())
    }

    fn subnets(&mut self, field: &str, given: Option<&[String]>) -> Result<Vec<IpNet>, ApiError> {
        let field = format!("{FIELD}.{field}");
        let parse = |text: &String| {
            self.budget.subnets.spend(&field)?;
            let problem = format_args!("{} is not a subnet such as 192.0.2.0/24", quoted(text));
            parse_subnet(text).ok_or_else(|| ApiError::invalid(&field, problem))
        };
        given.unwrap_or_default().iter().map(parse).collect()
    }
}

pub(crate) fn parse_pattern(field: &str, text: &str) -> Result<Pattern, ApiError> {
    let invalid =
        |problem| ApiError::invalid(field, format_args!("{} is not a domain: {problem}", quoted(text)));
    text.parse().map_err(invalid)
}

/// An address alone is a subnet of one. IPv4 that is written as IPv6 becomes IPv4, as addresses do
/// before they are judged.
pub fn parse_subnet(text: &str) -> Option<IpNet> {
    let text = text.trim();
    let subnet = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    match (subnet, subnet.addr().to_canonical(), subnet.prefix_len().checked_sub(96)) {
        (IpNet::V6(_), IpAddr::V4(address), Some(prefix)) => Some(Ipv4Net::new(address, prefix).ok()?.into()),
        _ => Some(subnet),
    }
}

/// By hand, since an untagged enum would not say where in a rule the fault lies.
impl<'de> Deserialize<'de> for AllowRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = AllowRequest;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a list of domains, or an object that gives each domain's rules")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<AllowRequest, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(AllowRequest::Domains)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<AllowRequest, A::Error> {
                BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(AllowRequest::Rules)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

impl fmt::Debug for PolicyRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PolicyRequest").finish_non_exhaustive()
    }
}

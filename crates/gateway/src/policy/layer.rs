//! What one policy says by itself. A sandbox's own and its project's ceiling are read alike.

use std::fmt;
use std::net::IpAddr;

use forkyard_model::policy::{Custom, HostName, Pattern, Policy};
use ipnet::IpNet;

/// Allowed or denied, and why.
pub type Judgement = Result<Basis, Basis>;

/// What decided a judgement. The record of connections shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Basis {
    AllowAll,
    DenyAll,
    Domain(Pattern),
    Subnet(IpNet),
    DeniedSubnet(IpNet),
    Unlisted,
    HasRules,
    Ceiling,
    Source,
    DeniedRange,
    ConnectionCap,
    LookupCap,
    /// The project is at its share of this resource of the server's.
    Shortage(&'static str),
}

/// Whether traffic may go to `address`. `name` is given only if the traffic and the address are both its.
pub fn reach(policy: &Policy, name: Option<&HostName>, address: Option<IpAddr>) -> Judgement {
    by_mode(policy, |custom| {
        let holding = |subnets: &[IpNet]| {
            address.and_then(|address| subnets.iter().find(|subnet| subnet.contains(&address)).copied())
        };
        if let Some(subnet) = holding(&custom.denied_subnets) {
            return Err(Basis::DeniedSubnet(subnet));
        }
        holding(&custom.allowed_subnets)
            .map_or_else(|| by_name(custom, name), |subnet| Ok(Basis::Subnet(subnet)))
    })
}

/// Whether a connection to `address` may yet turn out to be allowed, once its name is heard.
pub fn may_reach(policy: &Policy, address: Option<IpAddr>) -> Judgement {
    match (reach(policy, None, address), policy) {
        (Err(Basis::Unlisted), Policy::Custom(custom)) if !custom.domains.is_empty() => Ok(Basis::Unlisted),
        (judgement, _) => judgement,
    }
}

/// Domains restrict lookups. Subnets alone do not, since the guest has to find their addresses.
pub fn look_up(policy: &Policy, name: Option<&HostName>) -> Judgement {
    by_mode(policy, |custom| match custom.allowed_subnets.first() {
        Some(subnet) if custom.domains.is_empty() => Ok(Basis::Subnet(*subnet)),
        _ => by_name(custom, name),
    })
}

fn by_mode(policy: &Policy, judge: impl FnOnce(&Custom) -> Judgement) -> Judgement {
    match policy {
        Policy::AllowAll => Ok(Basis::AllowAll),
        Policy::DenyAll => Err(Basis::DenyAll),
        Policy::Custom(custom) => judge(custom),
    }
}

fn by_name(custom: &Custom, name: Option<&HostName>) -> Judgement {
    let patterns = custom.domains.iter().map(|domain| &domain.pattern);
    let matching =
        patterns.filter(|pattern| name.map_or(pattern.is_everything(), |name| pattern.matches(name)));
    matching.min_by_key(|pattern| pattern.precedence()).cloned().map(Basis::Domain).ok_or(Basis::Unlisted)
}

impl fmt::Display for Basis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Domain(pattern) => return write!(formatter, "domain {pattern}"),
            Self::Subnet(subnet) => return write!(formatter, "subnet {subnet}"),
            Self::DeniedSubnet(subnet) => return write!(formatter, "denied subnet {subnet}"),
            Self::Shortage(resource) => return write!(formatter, "project's share of {resource}"),
            Self::AllowAll => "allow-all",
            Self::DenyAll => "deny-all",
            Self::Unlisted => "not in the policy",
            Self::HasRules => "the host's rules",
            Self::Ceiling => "ceiling",
            Self::Source => "source",
            Self::DeniedRange => "denied range",
            Self::ConnectionCap => "connection cap",
            Self::LookupCap => "lookup cap",
        })
    }
}

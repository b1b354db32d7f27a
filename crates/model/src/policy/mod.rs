//! Network policies, in three shapes.
//!
//! A [`PolicyRequest`] is what a caller sends, in any of Vercel's forms. Checking one gives a [`Policy`],
//! in which nothing can be invalid. A [`NetworkPolicy`] is what is read back: it has no header's value
//! and no matcher, since either can be a secret.

mod budget;
mod domain;
mod headers;
mod matcher;
mod request;
mod rule;
mod summary;

use ipnet::IpNet;

pub use domain::{HostName, Pattern};
pub use headers::Headers;
pub use matcher::{Match, Matcher, Pair, plain_path};
pub(crate) use request::parse_pattern;
pub use request::{PolicyRequest, parse_subnet};
pub use rule::{Action, Forward, Response, Rule};
pub use summary::{CeilingReply, CustomSummary, NetworkPolicy};

#[derive(Debug)]
pub enum Policy {
    AllowAll,
    DenyAll,
    Custom(Custom),
}

/// A policy that denies whatever it does not list.
#[derive(Debug, Default)]
pub struct Custom {
    /// Each pattern once, in the order given.
    pub domains: Vec<Domain>,
    pub allowed_subnets: Vec<IpNet>,
    pub denied_subnets: Vec<IpNet>,
}

#[derive(Debug)]
pub struct Domain {
    pub pattern: Pattern,
    pub rules: Vec<Rule>,
}

impl Policy {
    pub fn has_rules(&self) -> bool {
        matches!(self, Self::Custom(custom) if custom.domains.iter().any(|domain| !domain.rules.is_empty()))
    }
}

#[cfg(test)]
mod tests;

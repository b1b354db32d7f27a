//! What one sandbox may do. No I/O.
//!
//! The same question is asked when a flow starts, when it learns more of itself, and whenever the rules
//! change, so a flow never outlives its permission. The [denied ranges](crate::ranges) apply on top of
//! every answer here.

mod layer;
mod request;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use forkyard_model::Credential;
use forkyard_model::policy::{HostName, Policy};
use url::{Host, Url};

pub use layer::{Basis, Judgement};
pub use request::{Head, Treatment};

/// What a sandbox's owner chose.
#[derive(Clone, Debug)]
pub struct SandboxRules {
    pub policy: Arc<Policy>,
    /// The names of the project's secrets that it uses.
    pub secrets: Vec<String>,
}

/// What the admin of a sandbox's project chose.
#[derive(Debug, Default)]
pub struct ProjectRules {
    pub ceiling: Option<Policy>,
    pub secrets: BTreeMap<String, Credential>,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub sandbox: SandboxRules,
    pub project: Arc<ProjectRules>,
    /// The one host that the sandbox may reach, whatever its policy, while its source is cloned.
    pub source: Option<Destination>,
}

/// Where something leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// A name that the gateway itself resolved to `address`. The guest's word is never taken.
    pub name: Option<HostName>,
    /// Absent while the name is unresolved.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Destination {
    pub fn to(address: impl Into<SocketAddr>) -> Self {
        let address = address.into();
        Self { name: None, address: Some(address.ip().to_canonical()), port: address.port() }
    }

    pub fn named(name: &HostName, port: u16) -> Self {
        Self { name: Some(name.clone()), address: None, port }
    }

    /// Gives `None` if the URL has no host that can be dialled.
    pub fn of(url: &Url) -> Option<Self> {
        let port = url.port_or_known_default()?;
        Some(match url.host()? {
            Host::Domain(name) => Self::named(&HostName::parse(name)?, port),
            Host::Ipv4(address) => Self::to((address, port)),
            Host::Ipv6(address) => Self::to((address, port)),
        })
    }

    /// The name, or else the address.
    pub fn host(&self) -> String {
        let name = self.name.as_ref().map(HostName::to_string);
        name.or(self.address.map(|address| address.to_string())).unwrap_or_default()
    }
}

/// What a guest's first bytes said of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Greeting {
    Nameless,
    Tls(HostName),
    /// PostgreSQL's request for TLS, and then TLS. Rules do not apply to it.
    Postgres(HostName),
}

impl Greeting {
    pub fn name(&self) -> Option<&HostName> {
        match self {
            Self::Nameless => None,
            Self::Tls(name) | Self::Postgres(name) => Some(name),
        }
    }
}

/// What a flow is for.
#[derive(Clone, Debug)]
pub enum FlowPurpose {
    /// Talking to the gateway's name server, which by itself sends nothing out.
    NameService,
    /// Asking the host's resolver about a name, which need not be a host's.
    Lookup(Option<HostName>),
    Datagrams(Destination),
    /// Hearing a guest's first bytes, before anything is dialled.
    Opening(Destination),
    /// Passing a connection through untouched.
    Tunnel(Destination, Greeting),
    /// Being the TLS server for a name, which by itself sends nothing out.
    Interception(HostName),
    /// One request on such a connection, from when it is judged until its response ends.
    Request(Arc<Head>, Treatment),
    /// The gateway's connection to the host that it stands in for.
    Origin(Destination),
    /// The gateway's connection to a `forwardURL`.
    Forward(Destination),
    /// The server's download of a tarball for the sandbox.
    Download(Destination),
}

impl Rules {
    pub fn judge(&self, purpose: &FlowPurpose) -> Judgement {
        let policy = &*self.sandbox.policy;
        match purpose {
            FlowPurpose::NameService => Ok(Basis::AllowAll),
            FlowPurpose::Lookup(name) => self.look_up(name.as_ref()),
            FlowPurpose::Interception(name) => self.look_up(Some(name)),
            FlowPurpose::Datagrams(route) => self.in_both(|layer| layer::reach(layer, None, route.address)),
            FlowPurpose::Opening(route) => self
                .in_both(|layer| layer::may_reach(layer, route.address))
                .or_else(|denial| self.as_source(route).unwrap_or(Err(denial))),
            FlowPurpose::Tunnel(route, Greeting::Tls(name)) if self.intercepts(name, route.address) => {
                Err(Basis::HasRules)
            }
            FlowPurpose::Tunnel(route, greeting) => {
                self.reach(route, greeting.name().filter(|name| route.name.as_ref() == Some(name)))
            }
            FlowPurpose::Origin(route) => self.reach(route, route.name.as_ref()),
            FlowPurpose::Request(head, treatment) => match self.treat(head) {
                Ok(now) if treatment.is_within(&now) => Ok(Basis::HasRules),
                _ => Err(Basis::HasRules),
            },
            // The policy names the URL, so only its denied subnets have a say.
            FlowPurpose::Forward(route) => match layer::reach(policy, None, route.address) {
                Err(denial @ Basis::DeniedSubnet(_)) => Err(denial),
                _ => self.project.permit(route).map(|()| Basis::HasRules),
            },
            FlowPurpose::Download(route) => self.project.permit(route).map(|()| Basis::Source),
        }
    }

    /// Whether TLS for `name` is opened. An allowed subnet bypasses the rules of every domain.
    pub fn intercepts(&self, name: &HostName, address: Option<IpAddr>) -> bool {
        let bypasses = matches!(layer::reach(&self.sandbox.policy, None, address), Ok(Basis::Subnet(_)));
        !bypasses && (self.rules_for(name).next().is_some() || self.secrets_for(name).next().is_some())
    }

    fn look_up(&self, name: Option<&HostName>) -> Judgement {
        let is_source =
            name.is_some() && self.source.as_ref().is_some_and(|source| source.name.as_ref() == name);
        let own = if is_source { Ok(Basis::Source) } else { layer::look_up(&self.sandbox.policy, name) };
        self.project.limit(own, |ceiling| layer::look_up(ceiling, name))
    }

    fn reach(&self, route: &Destination, name: Option<&HostName>) -> Judgement {
        self.in_both(|layer| layer::reach(layer, name, route.address))
            .or_else(|denial| self.as_source(route).unwrap_or(Err(denial)))
    }

    fn in_both(&self, judge: impl Fn(&Policy) -> Judgement) -> Judgement {
        self.project.limit(judge(&self.sandbox.policy), judge)
    }

    /// Gives `None` unless the route leads to the source.
    fn as_source(&self, route: &Destination) -> Option<Judgement> {
        let source = self.source.as_ref()?;
        let same_host =
            if source.name.is_some() { source.name == route.name } else { source.address == route.address };
        (same_host && source.port == route.port).then(|| self.project.permit(route).map(|()| Basis::Source))
    }
}

impl ProjectRules {
    /// Judges a route that a caller chose and that the sandbox's own policy has no say in.
    pub(crate) fn permit(&self, route: &Destination) -> Result<(), Basis> {
        let judge = |ceiling: &Policy| layer::reach(ceiling, route.name.as_ref(), route.address);
        self.limit(Ok(Basis::AllowAll), judge).map(drop)
    }

    pub(crate) fn permit_lookup(&self, name: &HostName) -> Result<(), Basis> {
        self.limit(Ok(Basis::AllowAll), |ceiling| layer::look_up(ceiling, Some(name))).map(drop)
    }

    /// The ceiling can only turn a yes into a no, and does not say which of its parts did.
    fn limit(&self, own: Judgement, judge: impl FnOnce(&Policy) -> Judgement) -> Judgement {
        let basis = own?;
        self.ceiling.as_ref().map_or(Ok(()), |ceiling| judge(ceiling).map(drop)).or(Err(Basis::Ceiling))?;
        Ok(basis)
    }
}

#[cfg(test)]
mod tests;

//! Ports and their previews.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::check::{Checked, require, within};
use crate::{ApiError, DAY};

/// How many ports a sandbox may declare, public and private together.
pub const MAX_PORTS: usize = 15;
/// What every preview's subdomain begins with.
pub const SUBDOMAIN_PREFIX: &str = "sb-";
/// The path on a private preview at which a link is traded for a cookie.
pub const PREVIEW_ENTRANCE: &str = "/.forkyard/enter";

const DEFAULT_LINK_LIFETIME: u64 = 60 * 60 * 1000;
const MAX_LINK_LIFETIME: u64 = 30 * DAY;
const DEFAULT_PORT_WAIT: u64 = 30_000;
/// Node's `fetch` waits five minutes for a reply to begin.
const MAX_PORT_WAIT: u64 = 4 * 60 * 1000;

/// Where browsers reach previews.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreviewOrigin {
    pub secure: bool,
    /// In lower case. Each preview is a subdomain of it.
    pub domain: String,
    pub port: u16,
}

impl PreviewOrigin {
    pub fn url(&self, subdomain: &str) -> String {
        let (scheme, usual_port) = if self.secure { ("https", 443) } else { ("http", 80) };
        let port = if self.port == usual_port { String::new() } else { format!(":{}", self.port) };
        format!("{scheme}://{subdomain}.{}{port}", self.domain)
    }
}

pub fn check_ports(field: &str, ports: Option<&[u16]>) -> Checked {
    let ports = ports.unwrap_or_default();
    require(ports.len() <= MAX_PORTS, field, format_args!("there are more than {MAX_PORTS}"))?;
    require(!ports.contains(&0), field, "a port is from 1 to 65535")
}

/// A TCP socket that is listening in a sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct ListeningPort {
    pub port: u16,
    /// What it is bound to, such as `127.0.0.1` or `::`.
    #[schema(value_type = String)]
    pub address: IpAddr,
    /// Whether the port has a preview.
    pub declared: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PortWaitRequest {
    /// Up to four minutes; 30 seconds by default.
    pub timeout: Option<u64>,
}

impl PortWaitRequest {
    pub fn timeout(self) -> Result<u64, ApiError> {
        within("timeout", self.timeout, 0..=MAX_PORT_WAIT)?;
        Ok(self.timeout.unwrap_or(DEFAULT_PORT_WAIT))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewLinkRequest {
    /// One of the sandbox's private ports.
    pub port: u16,
    /// From a second to 30 days; an hour by default.
    pub lifetime: Option<u64>,
}

impl PreviewLinkRequest {
    pub fn lifetime(self) -> Result<u64, ApiError> {
        within("lifetime", self.lifetime, 1000..=MAX_LINK_LIFETIME)?;
        Ok(self.lifetime.unwrap_or(DEFAULT_LINK_LIFETIME))
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreviewLink {
    /// Whoever has it can use the preview until it expires.
    pub url: String,
    pub expires_at: u64,
}

// A link must reach no log.
impl fmt::Debug for PreviewLink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PreviewLink").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

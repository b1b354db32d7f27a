//! The record of what a session tried to reach.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ApiError, Pagination, check};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u64 = 1000;

/// A connection, an exchange of datagrams with one address, or a lookup.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    /// When it began.
    pub at: u64,
    pub protocol: Protocol,
    /// The name that the sandbox gave, or that it had looked up for this address.
    pub host: Option<String>,
    /// The address that was dialled, or else the one that the sandbox asked for.
    pub address: Option<String>,
    pub port: Option<u16>,
    pub verdict: Verdict,
    /// What decided the verdict, such as `domain *.example.com` or `ceiling`.
    pub rule: String,
    /// Whether the gateway opened its TLS.
    pub intercepted: bool,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub duration_ms: u64,
    /// Why it failed or was cut, where the rule does not say.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Dns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    Denied,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ConnectionQuery {
    #[param(inline)]
    pub verdict: Option<Verdict>,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

impl ConnectionQuery {
    pub fn size(&self) -> Result<usize, ApiError> {
        check::within("limit", self.limit.map(u64::from), 1..=MAX_PAGE_SIZE)?;
        Ok(self.limit.unwrap_or(DEFAULT_PAGE_SIZE) as usize)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectionList {
    /// Those that have ended, in the order in which they did.
    pub connections: Vec<Connection>,
    /// Those that are open now. Every page has them all.
    pub open: Vec<Connection>,
    /// The record has grown too long, or could not be written, so some may be missing.
    pub truncated: bool,
    pub pagination: Pagination,
}

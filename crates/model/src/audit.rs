//! The audit log: who did what to which object.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::{KeyId, Pagination, ProjectId, RequestId, Role, TeamId};

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub id: String,
    /// When the request was answered.
    pub at: u64,
    /// Absent if the request had no key that this server knows.
    pub actor: Option<AuditActor>,
    /// Such as `sandbox.create`, whichever version of the API was used.
    pub action: String,
    /// Each as `KIND:NAME` or `KIND:ID`: first those that the request named, then those that it led to.
    pub objects: Vec<String>,
    pub outcome: AuditOutcome,
    /// The code of the error, if the reply was one.
    pub code: Option<String>,
    /// The method, and the path as this document writes it.
    pub route: Option<String>,
    pub request_id: Option<RequestId>,
    /// Where the connection came from.
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    /// With `audit.skip` and `audit.overflow`: how many requests have no entry of their own.
    pub count: Option<u64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditActor {
    /// Absent for an OIDC token.
    pub key_id: Option<KeyId>,
    /// The key's name, or the token's subject.
    pub name: String,
    pub role: Role,
    pub team_id: TeamId,
    pub project_id: ProjectId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuditOutcome {
    Succeeded,
    /// For its key, its role or its scope.
    Denied,
    Failed,
    /// The caller hung up or the server stopped before the answer. It may have had its effect.
    Interrupted,
}

impl fmt::Display for AuditOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditList {
    pub entries: Vec<AuditEntry>,
    pub pagination: Pagination,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// A key's id or name, or an OIDC subject.
    pub actor: Option<String>,
    /// An action such as `file.read`, or the first word of several, such as `file`.
    pub action: Option<String>,
    /// A name or an id, with or without its kind: `sandbox:web` or `web`.
    pub object: Option<String>,
    #[param(inline)]
    pub outcome: Option<AuditOutcome>,
    /// Only those at or after this time.
    pub since: Option<u64>,
    /// Only those before this time.
    pub until: Option<u64>,
}

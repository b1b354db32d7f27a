//! Requests about a running sandbox's files.

use serde::Deserialize;
use utoipa::ToSchema;

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadRequest {
    pub path: String,
    pub cwd: Option<String>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MkdirRequest {
    pub path: String,
    pub cwd: Option<String>,
    /// Make missing parents, and accept a directory that exists.
    pub recursive: Option<bool>,
}

//! Images: what sandboxes start from, and the registries that they are pulled from.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ApiError;
use crate::check::require;

/// The largest archive or download, and the most that one may unpack to.
pub const MAX_IMAGE_BYTES: u64 = 32 << 30;
/// Some registries take a whole key file as the password.
const MAX_LOGIN_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub name: String,
    /// Of its OCI manifest.
    pub digest: String,
    /// Of its layers, as they were imported or pulled.
    pub size_bytes: u64,
    pub created_at: u64,
    /// Whether the project pulled it, and has it to itself. The others are the operator's, for all projects.
    #[serde(default)]
    pub pulled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AliasRequest {
    /// As a create would name it. It must be on the server already.
    pub image: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PullRequest {
    /// `HOST/REPOSITORY:TAG` or `HOST/REPOSITORY@sha256:…`. Without a host it is Docker Hub's.
    pub reference: String,
    /// For this pull alone, instead of the project's own. It is not stored.
    pub login: Option<Login>,
}

/// A pull that is under way.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pull {
    pub reference: String,
    /// Of its layers; 0 until the registry has said.
    pub size_bytes: u64,
    /// Once that is all of them, they are being unpacked.
    pub downloaded_bytes: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// `<token>` if the password is one of Docker's identity tokens.
    pub username: String,
    pub password: String,
}

/// A stored login, without its password.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistryLogin {
    pub registry: String,
    pub username: String,
    pub updated_at: u64,
    /// Given if the password is of a kind that stops working, such as Amazon ECR's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
}

impl Login {
    /// The user name by which Docker's credential helpers mark an OAuth refresh token.
    pub const IDENTITY_TOKEN: &str = "<token>";

    pub fn check(&self) -> Result<(), ApiError> {
        for (field, text) in [("username", &self.username), ("password", &self.password)] {
            let fits = (1..=MAX_LOGIN_BYTES).contains(&text.len());
            require(fits, field, format_args!("it must have 1 to {MAX_LOGIN_BYTES} bytes"))?;
        }
        require(!self.username.contains(':'), "username", "a registry's login cannot have a colon there")
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Login").field("username", &self.username).finish_non_exhaustive()
    }
}

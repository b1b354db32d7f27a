//! Images: what sandboxes start from.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub name: String,
    /// Of its OCI manifest.
    pub digest: String,
    /// Of its layers, as they were imported.
    pub size_bytes: u64,
    pub created_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageReply {
    pub image: Image,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageList {
    pub images: Vec<Image>,
}

//! Unpacked images and their names.

use std::collections::BTreeMap;

use forkyard_model::{ImageId, ProjectId};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Record, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageRecord {
    pub id: ImageId,
    pub digest: String,
    pub user: String,
    pub cwd: String,
    pub env: BTreeMap<String, String>,
    pub size_bytes: u64,
    pub created_at: u64,
    /// Whether it is only for the projects that pulled it, since the operator has not shared it.
    #[serde(default)]
    pub private: bool,
    /// Absent if the operator brought it.
    pub charge: Option<ImageCharge>,
}

/// What an image counts against the limit of the project whose pull unpacked it, until it is collected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageCharge {
    pub project: ProjectId,
    pub bytes: u64,
}

impl Record for ImageRecord {
    const TABLE: &'static str = "images";
    type Id = ImageId;

    fn id(&self) -> &ImageId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("digest", Value::text(&self.digest))]
    }
}

/// A name that every project sees. It can move to another image. Sandboxes keep the image that they were made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageName {
    pub name: String,
    pub image: ImageId,
}

impl Record for ImageName {
    const TABLE: &'static str = "image_names";
    type Id = str;

    fn id(&self) -> &str {
        &self.name
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("image", Value::text(&self.image))]
    }
}

impl Store {
    pub async fn image_with_digest(&self, digest: &str) -> Result<Option<ImageRecord>, Error> {
        self.select().equal("digest", digest).first().await
    }

    /// The images that no name, sandbox or snapshot refers to.
    pub async fn unused_images(&self) -> Result<Vec<ImageRecord>, Error> {
        let unused = "NOT EXISTS (SELECT 1 FROM image_names WHERE image = images.id)
            AND NOT EXISTS (SELECT 1 FROM pulled_images WHERE image = images.id)
            AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE image = images.id)
            AND NOT EXISTS (SELECT 1 FROM snapshots WHERE image = images.id AND deleted = 0)";
        self.select().filter(unused, []).all().await
    }
}

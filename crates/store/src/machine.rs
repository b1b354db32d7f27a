//! What a disk lies over.

use forkyard_model::ImageId;
use serde::{Deserialize, Serialize};

use crate::AuthorityRecord;

/// What lies beneath a disk. It is fixed when the disk is first made, and follows it into snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub image: ImageId,
    /// `name@sha256:…`, if it was asked for as an image.
    pub reference: Option<String>,
    /// The runtime whose layout it has, if not the image's own.
    pub runtime: Option<String>,
    pub cwd: String,
    /// Made at the disk's first boot. Since forks share it, their trust stores do not differ.
    pub authority: Option<AuthorityRecord>,
}

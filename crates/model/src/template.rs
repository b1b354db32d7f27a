//! Templates: snapshots with a name, which can be built once from a list of steps.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{CommandSpec, SandboxSpec, SnapshotId};

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub name: String,
    /// Give this as a sandbox's `source`.
    pub snapshot_id: SnapshotId,
    /// Of the recipe and the image that it was built from.
    pub hash: Option<String>,
    pub created_at: u64,
}

#[derive(Clone, Debug)]
pub enum TemplateSpec {
    Snapshot(SnapshotId),
    Build { sandbox: Box<SandboxSpec>, steps: Vec<BuildStep>, keeps_memory: bool },
}

#[derive(Clone, Debug)]
pub enum BuildStep {
    /// It must exit with 0.
    Run(CommandSpec),
    Write(Vec<FileSpec>),
}

#[derive(Clone, Debug)]
pub struct FileSpec {
    pub path: String,
    pub content: String,
    pub mode: u32,
}

//! Reading and comparing the files of sandboxes and snapshots.
//!
//! Names, paths and link targets are text in which `\\` stands for a backslash and `\xNN` for one byte, in
//! requests as in replies.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DiffQuery {
    /// `sandbox:NAME` or `snapshot:ID`; by default the image of `to`.
    pub from: Option<String>,
    /// `sandbox:NAME` or `snapshot:ID`.
    pub to: String,
    /// Whether to include patches; true by default.
    pub patch: Option<bool>,
    /// Compare only this path and what is beneath it. A relative one starts at the directory of `to`.
    pub path: Option<String>,
}

#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PathQuery {
    /// Absolute, or relative to the sandbox's directory, which is the default. `~` is the home directory.
    pub path: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    #[serde(rename = "type")]
    pub kind: EntryKind,
    /// The permission, setuid, setgid and sticky bits.
    pub mode: u16,
    /// Zero but for files and links.
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
    /// A link's target.
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedEntry {
    pub name: String,
    #[serde(flatten)]
    pub entry: Entry,
    pub modified_at: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Listing {
    /// The directory, as an absolute path.
    #[serde(default)]
    #[schema(required)]
    pub path: String,
    /// Sorted by name.
    pub entries: Vec<NamedEntry>,
    /// Some entries were left out.
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    /// Sorted by path.
    pub changes: Vec<Change>,
    /// Some changes were left out.
    pub truncated: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub path: String,
    pub change: ChangeKind,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// A unified patch, if a file's text differs.
    pub patch: Option<String>,
    /// Why a file whose content differs has no patch.
    pub patch_omitted: Option<Omission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    Binary,
    TooLarge,
}

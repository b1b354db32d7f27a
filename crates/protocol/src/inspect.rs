//! What the server asks of the tools that read files which no sandbox is using.
//!
//! Such a tool reads one line of JSON, its question. It answers in frames, each a big-endian `u32` and
//! that many bytes. An empty frame is the last, and is followed by a JSON `Result<Ending, Refusal>`. So
//! an answer that was cut short is never taken for a whole one.

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::volume::VolumeId;

/// The most bytes in one frame.
pub const MAX_FRAME_BYTES: usize = 256 * 1024;
/// The most lines in a listing or a comparison.
pub const MAX_REPORT_LINES: usize = 100_000;
/// The most bytes in a listing or a comparison.
pub const MAX_REPORT_BYTES: usize = 64 * 1024 * 1024;

/// The descriptor from which [`Invocation::Compare`](crate::agent::Invocation::Compare) reads a btrfs send
/// stream, without file data, from the first snapshot to the second. It is empty unless there are two.
pub const SEND_STREAM_DESCRIPTOR: i32 = 3;

/// The directory in a snapshot that holds its layer, as a send stream names it.
pub const LAYER_IN_SNAPSHOT: &str = "upper";

/// Where a comparison finds one side in its root.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    /// The files as a sandbox sees them.
    pub view: &'static str,
    /// Only those that the snapshot lays over its image.
    pub layer: &'static str,
}

pub const BEFORE: Side = Side { view: "before", layer: "before-layer" };
pub const AFTER: Side = Side { view: "after", layer: "after-layer" };

/// An image, with a snapshot over it or without. With no image, the snapshot is a drive's version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub image: Option<VolumeId>,
    pub snapshot: Option<VolumeId>,
}

/// What lies beneath the layers of two views.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layering {
    OneImage,
    TwoImages,
    /// The first view, at least, has no image. A snapshot is then all layer.
    Bare,
}

/// The question for [`Invocation::Browse`](crate::agent::Invocation::Browse). Paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Browse {
    /// Answers a line of JSON, a [`Listed`], for each entry of a directory.
    List(Name),
    /// Answers a regular file's bytes, unless there are more than `max_bytes`.
    Read { path: Name, max_bytes: u64 },
    /// Answers a gzipped tar with one entry at its top: the directory or file, under its own name.
    /// Like the next, it refuses files that come to more than `max_bytes`, holes included.
    Archive { path: Name, max_bytes: u64 },
    /// Answers every file as one uncompressed OCI layer, the same bytes each time.
    Layer { max_bytes: u64 },
    /// Answers a user's home directory, or nothing if there is no such user.
    Home { user: String },
}

/// The question for [`Invocation::Compare`](crate::agent::Invocation::Compare).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CompareQuery {
    /// Answers a line of JSON, a [`TreeChange`], for each path that differs.
    Report {
        /// The names that lead from the root to the one path at and beneath which to look.
        beneath: Vec<Name>,
        patches: bool,
    },
    /// Answers a cluster's layer, for [`Invocation::Replay`](crate::agent::Invocation::Replay), unless the
    /// changes come to more than `max_bytes`.
    Layer { max_bytes: u64 },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ReportEnd {
    /// Some lines were left out.
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeEntry {
    pub kind: TreeEntryKind,
    /// The permission, setuid, setgid and sticky bits.
    pub mode: u16,
    /// Zero but for files and links.
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TreeEntryKind {
    File,
    Directory,
    Symlink(Name),
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub name: Name,
    pub entry: TreeEntry,
    pub modified_ms: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreeChange {
    pub path: Name,
    pub before: Option<TreeEntry>,
    pub after: Option<TreeEntry>,
    /// Present if patches were asked for and a file's content differs.
    pub patch: Option<Patch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Patch {
    Unified(String),
    Binary,
    TooLarge,
}

//! The kinds of volume, and their names.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum VolumeKind {
    /// A flattened image: the lower layer of a root.
    Image,
    /// One session's writable layer.
    Disk,
    /// A read-only copy of a disk. Only the keeper has written its top directory.
    Snapshot,
    /// A drive, or a session's frozen copy of one.
    Drive,
    /// In a cluster, a read-only copy of a drive. A guest has written all of it.
    Version,
}

impl VolumeKind {
    pub const ALL: [Self; 5] = [Self::Image, Self::Disk, Self::Snapshot, Self::Drive, Self::Version];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Disk => "disk",
            Self::Snapshot => "snapshot",
            Self::Drive => "drive",
            Self::Version => "version",
        }
    }
}

/// The name of a subvolume: 1 to 80 letters, digits and underscores, so it is one safe path component.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct VolumeId(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a volume id")]
pub struct InvalidVolumeId(String);

impl VolumeId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for VolumeId {
    type Error = InvalidVolumeId;

    fn try_from(text: String) -> Result<Self, InvalidVolumeId> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if plain && (1..=80).contains(&text.len()) { Ok(Self(text)) } else { Err(InvalidVolumeId(text)) }
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_id_cannot_be_a_path_or_a_mount_option() {
        for text in ["", ".", "..", "a/b", "a,upperdir=b", "a:b", "a\0", &"a".repeat(81)] {
            assert!(serde_json::from_value::<VolumeId>(text.into()).is_err(), "{text:?}");
        }
        assert!(serde_json::from_value::<VolumeId>("sbx_0aZ".into()).is_ok());
    }
}

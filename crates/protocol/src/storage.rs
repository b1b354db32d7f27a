//! Drives as a launch mounts them, and the pools that hold every volume.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sharing::Tenant;
use crate::volume::{VolumeId, VolumeKind};

/// The longest list in an [`AccountRequest`].
pub const MAX_PER_ACCOUNT_REQUEST: usize = 256;

const MAX_PATH_CHARACTERS: usize = 256;
/// The kernel's filesystems, and two places that Vercel keeps for itself.
const RESERVED: [&str; 5] = ["/proc", "/dev", "/sys", "/run/cell", "/run/vercel/share"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DriveMount {
    pub drive: VolumeId,
    pub path: MountPath,
    /// The bytes that may be charged to the volume. Without it the mount is read-only.
    pub quota: Option<u64>,
    /// The most that the drive may hold, which its guest is shown. It limits nothing.
    pub size: Option<u64>,
}

/// Where a drive appears in a guest: absolute, in normal form, and neither the root nor reserved.
///
/// It means nothing on the host. It is looked up only after the launcher has entered the guest's root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MountPath(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidMountPath {
    #[error("is longer than {MAX_PATH_CHARACTERS} characters")]
    Long,
    #[error("contains a control character")]
    Control,
    #[error("is not absolute")]
    Relative,
    #[error("contains `..`")]
    Climbing,
    #[error("is the root")]
    Root,
    #[error("is within {0}, which is reserved")]
    Reserved(&'static str),
}

impl MountPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').skip(1)
    }

    /// Whether this is `other`, or lies beneath it.
    pub fn is_within(&self, other: &str) -> bool {
        self.0.strip_prefix(other).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl TryFrom<String> for MountPath {
    type Error = InvalidMountPath;

    fn try_from(text: String) -> Result<Self, InvalidMountPath> {
        if text.chars().count() > MAX_PATH_CHARACTERS {
            return Err(InvalidMountPath::Long);
        }
        if text.contains(char::is_control) {
            return Err(InvalidMountPath::Control);
        }
        let names = text.strip_prefix('/').ok_or(InvalidMountPath::Relative)?.split('/');
        let names: Vec<_> = names.filter(|name| !matches!(*name, "" | ".")).collect();
        if names.contains(&"..") {
            return Err(InvalidMountPath::Climbing);
        }
        let path = Self(format!("/{}", names.join("/")));
        match RESERVED.into_iter().find(|reserved| path.is_within(reserved)) {
            Some(reserved) => Err(InvalidMountPath::Reserved(reserved)),
            None if names.is_empty() => Err(InvalidMountPath::Root),
            None => Ok(path),
        }
    }
}

impl fmt::Display for MountPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolKind {
    /// Disks, snapshots and drives.
    Disks,
    Images,
}

impl PoolKind {
    pub const ALL: [Self; 2] = [Self::Disks, Self::Images];

    /// Its name in the keeper's directory.
    pub const fn file_name(self) -> &'static str {
        match self {
            Self::Disks => "pool",
            Self::Images => "image-pool",
        }
    }

    /// Its path in the data directory.
    pub fn path(self) -> String {
        format!("keeper/{}", self.file_name())
    }
}

/// What the records and both pools each hold a copy of, to show that they belong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// A fingerprint of the sealing key.
    pub identity: u64,
    /// Goes up at each start of a single server.
    pub generation: u64,
    /// Tells apart the equal generations of a directory and its copy. On a node, a database and its restored self.
    pub nonce: u64,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PoolSpace {
    /// What the pool's file takes on the host.
    pub size: u64,
    pub free: u64,
}

/// How the server divides the disks' pool. Data is charged to the account of the volume that wrote it, for as
/// long as any volume holds it. Listed volumes that do not exist are skipped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccountRequest {
    /// Puts volumes in an account, and `with_sources` also those that wrote their data. Can be repeated.
    Assign { account: Tenant, volumes: Vec<(VolumeKind, VolumeId)>, with_sources: bool },
    /// Answers [`Reply::Accounts`](crate::keeper::Reply::Accounts).
    Read { accounts: Vec<Tenant> },
    /// Answers the same, with what is charged to each of these volumes itself.
    ReadCharges { volumes: Vec<(VolumeKind, VolumeId)> },
    /// Sets the bytes that may be charged to each account. A write beyond them fails with `EDQUOT`.
    Limit { limits: Vec<(Tenant, u64)> },
    /// Says how much more each project could store, for its sandboxes to [show](crate::sensors::Sensors::forecast).
    Forecast { rooms: Vec<(Tenant, u64)> },
    /// Answers [`Reply::Size`](crate::keeper::Reply::Size): what a volume that is in use holds, whoever wrote it.
    MeasureVolume { volume: Writable },
    /// Answers [`Reply::Quota`](crate::keeper::Reply::Quota).
    ReadQuota { volume: Writable },
    /// Sets a volume's quota anew, with up to `excused` of the bytes that are charged to it by now on top.
    LimitVolume { volume: Writable, quota: u64, excused: u64 },
    /// Has the kernel free and credit what has been deleted now, rather than within a minute or so.
    Reclaim,
}

/// A volume that a guest can write to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Writable {
    Disk(VolumeId),
    Drive(VolumeId),
}

impl Writable {
    pub fn parts(&self) -> (VolumeKind, &VolumeId) {
        match self {
            Self::Disk(id) => (VolumeKind::Disk, id),
            Self::Drive(id) => (VolumeKind::Drive, id),
        }
    }
}

/// What the disks' pool has for guests, in bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PoolRoom {
    /// Without what is kept for stops and deletions.
    pub free: u64,
    /// By how much the host's disk lets it grow.
    pub growth: u64,
}

#[cfg(test)]
mod tests {
    use super::InvalidMountPath::*;
    use super::*;

    fn parse(text: &str) -> Result<String, InvalidMountPath> {
        MountPath::try_from(text.to_owned()).map(|path| path.0)
    }

    #[test]
    fn every_spelling_of_a_path_is_the_same_path() {
        for text in ["/mnt/data", "/mnt/data/", "//mnt//data", "/./mnt/data/."] {
            assert_eq!(parse(text).unwrap(), "/mnt/data");
        }
    }

    #[test]
    fn no_spelling_reaches_the_root_or_a_reserved_place() {
        let refusals = [
            ("", Relative),
            ("data", Relative),
            ("//./", Root),
            ("/data/../proc", Climbing),
            ("/data\n", Control),
            ("/da\0ta", Control),
            ("/.//proc/1", Reserved("/proc")),
            ("/run/./cell/", Reserved("/run/cell")),
        ];
        for (text, problem) in refusals {
            assert_eq!(parse(text), Err(problem), "{text:?}");
            assert!(serde_json::from_value::<MountPath>(text.into()).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_name_that_merely_starts_like_a_reserved_one_is_allowed() {
        for text in ["/development", "/system", "/run/cellar", "/..data"] {
            assert_eq!(parse(text).unwrap(), text);
        }
    }
}

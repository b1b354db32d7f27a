//! What an archive of any format says of one of its members.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use forkyard_protocol::MAX_PATH_BYTES;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use crate::refusal::{Result, invalid};

pub struct ArchiveMember {
    /// Relative, with plain names only. It is empty only for the archive's top directory.
    pub path: PathBuf,
    pub kind: MemberKind,
    pub mode: u32,
    pub modified: Modified,
    /// Absent, like the next, unless it is one of a sandbox's 65,536 ids.
    pub uid: Option<u16>,
    pub gid: Option<u16>,
    /// The names and values of its extended attributes.
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy)]
pub struct Modified(Timespec);

#[derive(PartialEq, Eq)]
pub enum MemberKind {
    /// Its size includes any holes.
    File {
        size: u64,
    },
    Directory,
    /// Its target is any text.
    Symlink(PathBuf),
    /// Its target is the path of another member.
    HardLink(PathBuf),
    Fifo,
    Device,
}

impl ArchiveMember {
    pub(super) fn new(
        path: PathBuf,
        kind: MemberKind,
        mode: u32,
        (seconds, nanoseconds): (i64, u32),
    ) -> Result<Self> {
        if path.as_os_str().is_empty() && kind != MemberKind::Directory {
            return Err(invalid("an entry of the archive has no name"));
        }
        let modified = Modified(Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() });
        Ok(Self { path, kind, mode: mode & 0o7777, modified, uid: None, gid: None, attributes: Vec::new() })
    }
}

impl Modified {
    /// Follows no link at the path's end.
    pub fn set_on_path(self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::utimensat(CWD, path, &self.timestamps(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn timestamps(self) -> Timestamps {
        Timestamps { last_access: self.0, last_modification: self.0 }
    }
}

/// Drops a leading `/` and every `.`, as `tar` does.
pub(super) fn relative(name: &[u8]) -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(name));
    let refused = |fault| invalid(format_args!("the path {} in the archive {fault}", path.display()));
    if name.len() > MAX_PATH_BYTES {
        return Err(refused("is too long"));
    }
    if name.contains(&0) {
        return Err(refused("holds a NUL byte"));
    }
    if path.components().any(|component| component == Component::ParentDir) {
        return Err(refused("contains `..`"));
    }
    Ok(path.components().filter(|component| matches!(component, Component::Normal(_))).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_accepted_path_stays_beneath_the_directory(name in "[a./]{0,12}") {
            match relative(name.as_bytes()) {
                Ok(path) => prop_assert!(path.is_relative() && path.iter().all(|part| part != ".." && part != ".")),
                Err(_) => prop_assert!(name.split('/').any(|part| part == "..")),
            }
        }

    }
}

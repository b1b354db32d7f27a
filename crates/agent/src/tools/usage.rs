//! Adds up the space that a tree occupies.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};

/// What an inode and its name are taken to occupy, so that a million empty files are not free.
const INODE_BYTES: u64 = 512;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// Holds one directory open and climbs back by `..`, so that no depth runs it out of descriptors, stack
/// or path length. That is sound because the tree does not change.
pub fn measure(root: &Path) -> io::Result<u64> {
    let mut tally = Tally::default();
    let mut directory = enter(CWD, root)?;
    let mut unvisited = vec![tally.count_entries(&directory)?];
    while let Some(level) = unvisited.last_mut() {
        if let Some(name) = level.pop() {
            directory = enter(&directory, name)?;
            unvisited.push(tally.count_entries(&directory)?);
        } else {
            unvisited.pop();
            if !unvisited.is_empty() {
                directory = enter(&directory, c"..")?;
            }
        }
    }
    Ok(tally.bytes)
}

fn enter(parent: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(
        parent,
        name,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

#[derive(Default)]
struct Tally {
    bytes: u64,
    /// The inodes with several names that have been counted.
    linked: HashSet<u64>,
}

impl Tally {
    /// Returns the names of the subdirectories.
    fn count_entries(&mut self, directory: &OwnedFd) -> io::Result<Vec<CString>> {
        let mut subdirectories = Vec::new();
        for entry in Dir::read_from(directory)? {
            let entry = entry?;
            let name = entry.file_name();
            if name != c"." && name != c".." && self.count(directory, name)?.is_dir() {
                subdirectories.push(name.to_owned());
            }
        }
        Ok(subdirectories)
    }

    fn count(&mut self, directory: &OwnedFd, name: &CStr) -> io::Result<FileType> {
        let status = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(status.st_mode);
        if kind.is_dir() || status.st_nlink == 1 || self.linked.insert(status.st_ino) {
            let blocks = u64::try_from(status.st_blocks).unwrap_or_default();
            self.bytes = self.bytes.saturating_add(blocks * BLOCK_BYTES + INODE_BYTES);
        }
        Ok(kind)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn blocks_count_once_and_holes_and_link_targets_not_at_all() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        fs::write(path("data"), vec![1; 1 << 20]).unwrap();
        fs::hard_link(path("data"), path("again")).unwrap();
        File::create(path("holes")).unwrap().set_len(1 << 30).unwrap();
        symlink("/usr", path("link")).unwrap();
        let blocks: u64 = ["data", "holes", "link"]
            .map(|name| path(name).symlink_metadata().unwrap().blocks())
            .iter()
            .sum();
        assert_eq!(measure(root.path()).unwrap(), blocks * BLOCK_BYTES + 3 * INODE_BYTES);
    }

    #[test]
    fn files_deeper_than_any_path_are_counted() {
        let root = tempfile::tempdir().unwrap();
        let (name, depth) = ("d".repeat(200), 100);
        let mut directory = enter(CWD, root.path()).unwrap();
        for _ in 0..depth {
            for name in ["before", &name, "later"] {
                rustix::fs::mkdirat(&directory, name, Mode::RWXU).unwrap();
            }
            directory = enter(&directory, &name).unwrap();
        }
        let before = measure(root.path()).unwrap();
        assert!(before >= 3 * depth * INODE_BYTES);
        rustix::fs::mkfifoat(&directory, "last", Mode::RWXU).unwrap();
        assert_eq!(measure(root.path()).unwrap(), before + INODE_BYTES);
    }
}

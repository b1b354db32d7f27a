//! Reads a tree that does not change, one name at a time, following no link and opening no special file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use forkyard_protocol::Name;
use forkyard_protocol::agent::{Refusal, RefusalKind};
use forkyard_protocol::inspect::{TreeEntry, TreeEntryKind};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;

use crate::refusal::cannot;

pub struct TreeDirectory(OwnedFd);

impl TreeDirectory {
    /// This alone follows links.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// Gives `None` if there is no directory of that name.
    pub fn enter(&self, name: &Name) -> io::Result<Option<Self>> {
        match self.open_at(name, OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => Ok(Some(Self(opened?))),
        }
    }

    /// The name must be a regular file's.
    pub fn file(&self, name: &Name) -> io::Result<File> {
        Ok(self.open_at(name, OFlags::RDONLY)?.into())
    }

    /// Every name, with its inode number in the layer that it comes from.
    pub fn names(&self) -> io::Result<BTreeMap<Name, ListedEntry>> {
        let mut names = BTreeMap::new();
        for entry in Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names
                    .insert(Name(name.to_vec()), ListedEntry { inode: entry.ino(), kind: entry.file_type() });
            }
        }
        Ok(names)
    }

    pub fn status(&self, name: &Name) -> io::Result<Option<FileStatus>> {
        match rustix::fs::statx(&self.0, name.as_path(), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS) {
            Err(Errno::NOENT) => Ok(None),
            status => Ok(Some(FileStatus(status?))),
        }
    }

    pub fn describe(&self, name: &Name, status: &FileStatus) -> io::Result<TreeEntry> {
        let Statx { stx_mode, stx_size, stx_uid, stx_gid, .. } = status.0;
        let (kind, size) = match status.kind() {
            FileType::RegularFile => (TreeEntryKind::File, stx_size),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(&self.0, name.as_path(), Vec::new())?;
                (TreeEntryKind::Symlink(Name(target.into_bytes())), stx_size)
            }
            FileType::Directory => (TreeEntryKind::Directory, 0),
            _ => (TreeEntryKind::Other, 0),
        };
        Ok(TreeEntry { kind, mode: stx_mode & 0o7777, size, uid: stx_uid, gid: stx_gid })
    }

    fn open_at(&self, name: &Name, flags: OFlags) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(&self.0, name.as_path(), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    }
}

impl AsFd for TreeDirectory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What listing a directory tells of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ListedEntry {
    pub inode: u64,
    pub kind: FileType,
}

pub struct FileStatus(pub Statx);

impl FileStatus {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn device(&self) -> (u32, u32) {
        (self.0.stx_dev_major, self.0.stx_dev_minor)
    }

    pub fn inode(&self) -> u64 {
        self.0.stx_ino
    }

    /// How many further names it has. A layer's whiteouts are devices, and share an inode to no effect.
    pub fn other_names(&self) -> u32 {
        match self.kind() {
            FileType::Directory | FileType::CharacterDevice => 0,
            _ => self.0.stx_nlink.saturating_sub(1),
        }
    }

    pub fn changed(&self) -> (i64, u32) {
        (self.0.stx_ctime.tv_sec, self.0.stx_ctime.tv_nsec)
    }

    pub fn modified_ms(&self) -> i64 {
        let time = self.0.stx_mtime;
        time.tv_sec.saturating_mul(1000).saturating_add(i64::from(time.tv_nsec / 1_000_000))
    }
}

/// The path of `name` in `directory`.
pub fn join(directory: &Name, name: &Name) -> Name {
    let separator = if directory.0.last().is_none_or(|last| *last == b'/') { "" } else { "/" };
    Name([&directory.0, separator.as_bytes(), &name.0].concat())
}

/// For `map_err` on an operation on `path`.
pub fn cannot_do<E: Into<io::Error>>(verb: &str, path: &Name) -> impl Fn(E) -> Refusal {
    move |cause| {
        let cause: io::Error = cause.into();
        let too_large = cause.kind() == io::ErrorKind::FileTooLarge;
        cannot(
            if too_large { RefusalKind::TooLarge } else { RefusalKind::File },
            format_args!("{verb} {path}"),
            cause,
        )
    }
}

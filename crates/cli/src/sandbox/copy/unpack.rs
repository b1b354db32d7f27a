//! Unpacks a tar that a guest chose, or even wrote.
//!
//! Everything lands under one name that the user gave. The kernel resolves each path beneath the folder and
//! refuses any link on the way, so neither the archive nor an earlier copy can redirect a write. A file
//! replaces its name and never writes through it. Owners, attributes and setuid bits are dropped, and so is a
//! link that leads out of the copy, which the next program to come along would follow.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rustix::fs::{self as at, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

use super::{CopyStats, escaped};

/// The most that may come between two files' contents. The `tar` crate reads long names into memory.
const MAX_HEADER_BYTES: u64 = 1024 * 1024;

/// Unpacks the archive's top entry as `name` in `folder`, or as `folder` itself if `name` is empty.
pub fn unpack(input: impl Read, folder: &Path, name: &Path, stats: CopyStats) -> anyhow::Result<CopyStats> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(LimitedReader { input, allowance: &allowance });
    let mut entries = archive.entries()?.peekable();
    // Nothing is made for a source that turns out not to exist.
    ensure!(entries.peek().is_some_and(Result::is_ok), "the archive is empty or unreadable");
    let folder = Path::new(".").join(folder);
    let root = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
    let root = root.with_context(|| format!("could not open the folder {}", folder.display()))?;
    let mut extractor = ArchiveExtractor { root: root.into(), name, stats, files: HashSet::new() };
    for entry in entries {
        let mut entry = entry.context("could not read the archive")?;
        let inner = beneath_top(&entry.path()?)?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let unwritable = || {
            format!(
                "could not write {}",
                escaped(&folder.join(name).join(&inner).components().collect::<PathBuf>())
            )
        };
        extractor.add(&mut entry, &inner).with_context(unwritable)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // A checksum follows the last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context("could not read the archive")?;
    Ok(extractor.stats)
}

struct ArchiveExtractor<'a> {
    root: OwnedFd,
    name: &'a Path,
    stats: CopyStats,
    /// The inodes of the files that the archive has brought.
    files: HashSet<u64>,
}

impl ArchiveExtractor<'_> {
    fn add(&mut self, entry: &mut Entry<impl Read>, inner: &Path) -> anyhow::Result<()> {
        let path = self.name.join(inner);
        let (kind, mode) = (entry.header().entry_type(), Mode::from(entry.header().mode()? & 0o777));
        if kind == EntryType::Directory && path.file_name().is_none() {
            return Ok(());
        }
        let (parent, name) = self.locate(&path)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => match at::mkdirat(&parent, name, mode | Mode::RWXU) {
                Err(Errno::EXIST) => drop(self.open_folder(&path)?),
                made => made?,
            },
            EntryType::Regular => {
                replace(&parent, name, |temporary| {
                    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                    let mut file = File::from(at::openat(&parent, temporary, flags, mode)?);
                    self.files.insert(at::fstat(&file)?.st_ino);
                    let written = io::copy(entry, &mut file)?;
                    ensure!(written == entry.size(), "the archive ends within it");
                    Ok(())
                })?;
                self.stats.count(entry.size());
            }
            EntryType::Link => {
                let first = self.name.join(beneath_top(&target)?);
                let (first_parent, first_name) = self.locate(&first)?;
                // A second name for a link could be at another depth, and lead somewhere else from there.
                // One for a file that was here before could put the user's own where they will be shared.
                let is_brought =
                    at::statat(&first_parent, first_name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|first| {
                        FileType::from_raw_mode(first.st_mode) == FileType::RegularFile
                            && self.files.contains(&first.st_ino)
                    });
                if is_brought {
                    replace(&parent, name, |temporary| {
                        Ok(at::linkat(&first_parent, first_name, &parent, temporary, AtFlags::empty())?)
                    })?;
                    self.stats.count(0);
                } else {
                    self.stats.skip(&path, "it is a second name for something other than a file of the copy");
                }
            }
            EntryType::Symlink if stays_inside(inner, &target) => {
                replace(&parent, name, |temporary| Ok(at::symlinkat(&target, &parent, temporary)?))?;
            }
            EntryType::Symlink => self.stats.skip(&path, "it is a link that may lead out of the copy"),
            _ => self.stats.skip(&path, "it is not a file, a folder or a link"),
        }
        Ok(())
    }

    /// The folder that `path` is in, and its name there.
    fn locate<'p>(&self, path: &'p Path) -> anyhow::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).context("the source is not a folder")?;
        Ok((self.open_folder(parent)?, name))
    }

    fn open_folder(&self, path: &Path) -> anyhow::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match at::openat2(&self.root, Path::new(".").join(path), flags, Mode::empty(), resolve) {
            Err(Errno::LOOP) => bail!("a link is in the way, and is not followed"),
            opened => Ok(opened?),
        }
    }
}

/// Puts what `make` makes in the place of `name`, whole or not at all.
fn replace(
    parent: &OwnedFd,
    name: &OsStr,
    make: impl FnOnce(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let temporary = format!(".forkyard-{:016x}", rand::random::<u64>());
    let outcome = make(&temporary).and_then(|()| Ok(at::renameat(parent, &temporary, parent, name)?));
    // Even a rename that succeeds leaves the draft, if both were names of one file.
    let _ = at::unlinkat(parent, &temporary, AtFlags::empty());
    outcome
}

/// A member's path without its first name, which is the source's own.
fn beneath_top(path: &Path) -> anyhow::Result<PathBuf> {
    let plain = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(plain, "the archive has the path {}, which leads out of it", escaped(path));
    Ok(path.components().skip(1).collect())
}

/// Whether a link at `inner` leads to somewhere in the copy. It may climb only at first, through folders that
/// are known to be real: after a name, which may be a link itself, `..` could lead anywhere.
fn stays_inside(inner: &Path, target: &Path) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let climb = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climb < inner.components().count()
        && parts[climb..].iter().all(|part| matches!(part, Component::Normal(_)))
}

struct LimitedReader<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_kept_only_if_it_stays_in_the_copy() {
        for (link, target, kept) in [
            ("a", "b", true),
            ("a", ".", true),
            ("bin/a", "../lib/./a", true),
            ("a/b/c", "../..", true),
            ("", "a", false),
            ("a", "..", false),
            ("a", "/etc/passwd", false),
            ("a/b", "../../c", false),
            ("a/b", "link/..", false),
        ] {
            assert_eq!(stays_inside(link.as_ref(), target.as_ref()), kept, "{link} -> {target}");
        }
    }
}

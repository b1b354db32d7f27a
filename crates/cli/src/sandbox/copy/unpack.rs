//! Unpacks a tar that a guest chose, or even wrote.
//!
//! Everything lands under one name that the user gave. Each path is opened from the folder, one name at a time,
//! and any link on the way is refused, so neither the archive nor an earlier copy can redirect a write. A file
//! replaces its name and never writes through it. Owners, attributes and setuid bits are dropped, and so is a
//! link that leads out of the copy, which the next program to come along would follow. So is whatever has a name
//! that this system would take for more than a name, such as `..\a`, `C:` or `NUL` on Windows.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use tar::{Archive, Entry, EntryType};

use super::CopyStats;
use crate::os::files::{create_file, create_folder, create_link, forbids_links, local_path};
use crate::unix_path::{UnixPath, is_name};

/// The most that may come between two files' contents. The `tar` crate reads long names into memory.
const MAX_HEADER_BYTES: u64 = 1024 * 1024;
/// Linux's limit on a path, here on that of a member's folder.
const MAX_PATH_BYTES: usize = 4096;
/// Windows must be told whether a link leads to a folder, which may come later in the archive. So links wait
/// for its end there, up to this many.
const MAX_WAITING_LINKS: usize = if cfg!(windows) { 50_000 } else { 0 };
/// Whether disks here usually take `A` and `a` for one name.
const MAY_IGNORE_CASE: bool = !cfg!(target_os = "linux");
const IMPOSSIBLE_NAME: &str = "this system cannot have a file of that name";

/// Unpacks the archive's top entry as `name` in `folder`, or as `folder` itself if `name` is empty.
pub fn unpack(
    input: impl Read,
    folder: &Path,
    name: &UnixPath,
    stats: CopyStats,
) -> anyhow::Result<CopyStats> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(LimitedReader { input, allowance: &allowance });
    let mut entries = archive.entries()?.peekable();
    // Nothing is made for a source that turns out not to exist.
    ensure!(entries.peek().is_some_and(Result::is_ok), "the archive is empty or unreadable");
    ensure!(local_path(name).is_some(), "this system cannot name a file {name}; give the copy another name");
    let folder = Path::new(".").join(folder);
    let root = fs::create_dir_all(&folder).and_then(|()| Dir::open_ambient_dir(&folder, ambient_authority()));
    let root = root.with_context(|| format!("could not open the folder {}", folder.display()))?;
    let unwritable = |path: &UnixPath| {
        let whole: UnixPath = UnixPath::from_local(&folder).join(path).components().collect();
        format!("could not write {whole}")
    };
    let mut extractor =
        ArchiveExtractor { root, name, stats, files: HashSet::new(), waiting_links: Vec::new() };
    for entry in entries {
        let mut entry = entry.context("could not read the archive")?;
        let inner = beneath_top(&UnixPath::new(entry.path_bytes()))?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        extractor.add(&mut entry, &inner).with_context(|| unwritable(&name.join(&inner)))?;
        allowance.set(MAX_HEADER_BYTES);
    }
    for (path, target) in std::mem::take(&mut extractor.waiting_links) {
        extractor.add_symlink(&path, &target).with_context(|| unwritable(&path))?;
    }
    // A checksum follows the last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context("could not read the archive")?;
    Ok(extractor.stats)
}

struct ArchiveExtractor<'a> {
    root: Dir,
    name: &'a UnixPath,
    stats: CopyStats,
    /// The inodes of the files that the archive has brought.
    files: HashSet<u64>,
    /// Each with its target.
    waiting_links: Vec<(UnixPath, UnixPath)>,
}

impl ArchiveExtractor<'_> {
    fn add(&mut self, entry: &mut Entry<impl Read>, inner: &UnixPath) -> anyhow::Result<()> {
        let path = self.name.join(inner);
        let (kind, mode) = (entry.header().entry_type(), entry.header().mode()? & 0o777);
        if kind == EntryType::Directory && path.split_last().is_none() {
            return Ok(());
        }
        if local_path(&path).is_none() {
            self.stats.skip(&path, IMPOSSIBLE_NAME);
            return Ok(());
        }
        let (parent, name) = self.locate(&path)?;
        let target = UnixPath::new(entry.link_name_bytes().unwrap_or_default());
        match kind {
            EntryType::Directory => match create_folder(&parent, &name, mode | 0o700) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => drop(open_folder(&parent, &name)?),
                made => made?,
            },
            EntryType::Regular if MAY_IGNORE_CASE && self.is_brought(&parent, &name) => {
                self.stats.skip(&path, "this disk takes its name for that of another file of the copy");
            }
            EntryType::Regular => {
                replace(&parent, &name, |temporary| {
                    let mut file = create_file(&parent, temporary, mode)?;
                    self.files.insert(file.metadata()?.ino());
                    let written = io::copy(entry, &mut file)?;
                    ensure!(written == entry.size(), "the archive ends within it");
                    Ok(())
                })?;
                self.stats.count(entry.size());
            }
            EntryType::Link => match self.locate_brought(&self.name.join(&beneath_top(&target)?))? {
                Some((first_parent, first_name)) => {
                    replace(&parent, &name, |temporary| {
                        Ok(first_parent.hard_link(first_name, &parent, temporary)?)
                    })?;
                    self.stats.count(0);
                }
                None => {
                    self.stats.skip(&path, "it is a second name for something other than a file of the copy")
                }
            },
            EntryType::Symlink if !stays_inside(inner, &target) => {
                self.stats.skip(&path, "it is a link that may lead out of the copy");
            }
            EntryType::Symlink if self.has_room_to_wait(&target) => self.waiting_links.push((path, target)),
            EntryType::Symlink => self.add_symlink(&path, &target)?,
            _ => self.stats.skip(&path, "it is not a file, a folder or a link"),
        }
        Ok(())
    }

    fn has_room_to_wait(&self, target: &UnixPath) -> bool {
        (0..MAX_WAITING_LINKS).contains(&self.waiting_links.len()) && target.as_bytes().len() < MAX_PATH_BYTES
    }

    fn add_symlink(&mut self, path: &UnixPath, target: &UnixPath) -> anyhow::Result<()> {
        let Some((link, target)) = local_path(path).zip(local_path(target)) else {
            self.stats.skip(path, "it is a link to a name that this system cannot have");
            return Ok(());
        };
        let (parent, name) = self.locate(path)?;
        let target_is_folder = || self.root.is_dir(link.with_file_name(&target));
        match replace(&parent, &name, |temporary| {
            Ok(create_link(&parent, temporary, &target, target_is_folder)?)
        }) {
            Err(error) if error.downcast_ref().is_some_and(forbids_links) => {
                self.stats.skip(path, "it is a link, and Windows allows those only in Developer Mode");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Where a hard link's first name is, if that is a file of the copy.
    ///
    /// A second name for a symlink could be at another depth, and lead somewhere else from there. One for a file
    /// that was here before could put the user's own where they will be shared.
    fn locate_brought(&self, path: &UnixPath) -> anyhow::Result<Option<(Dir, PathBuf)>> {
        if local_path(path).is_none() {
            return Ok(None);
        }
        let (parent, name) = self.locate(path)?;
        Ok(self.is_brought(&parent, &name).then_some((parent, name)))
    }

    /// Some network drives give every file the number 0.
    fn is_brought(&self, parent: &Dir, name: &Path) -> bool {
        let found = parent.symlink_metadata(name);
        found.is_ok_and(|found| found.is_file() && found.ino() != 0 && self.files.contains(&found.ino()))
    }

    /// The folder that `path` is in, and its name there.
    fn locate(&self, path: &UnixPath) -> anyhow::Result<(Dir, PathBuf)> {
        let (above, name) = path.split_last().context("the source is not a folder")?;
        ensure!(above.as_bytes().len() < MAX_PATH_BYTES, "its path is too long");
        let (above, name) = local_path(&above).zip(local_path(&name)).context(IMPOSSIBLE_NAME)?;
        let mut parent = self.root.try_clone()?;
        for step in &above {
            parent = open_folder(&parent, step.as_ref())?;
        }
        Ok((parent, name))
    }
}

fn open_folder(parent: &Dir, name: &Path) -> anyhow::Result<Dir> {
    match parent.open_dir_nofollow(name) {
        Err(_) if parent.symlink_metadata(name).is_ok_and(|found| found.is_symlink()) => {
            bail!("a link is in the way, and is not followed")
        }
        opened => Ok(opened?),
    }
}

/// Puts what `make` makes in the place of `name`, whole or not at all.
fn replace(parent: &Dir, name: &Path, make: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let temporary = PathBuf::from(format!(".forkyard-{:016x}", rand::random::<u64>()));
    let outcome = make(&temporary).and_then(|()| Ok(parent.rename(&temporary, parent, name)?));
    // Even a rename that succeeds leaves the temporary name, if both were names of one file.
    let _ = parent.remove_file_or_symlink(&temporary);
    outcome
}

/// A member's path without its first name, which is the source's own.
fn beneath_top(path: &UnixPath) -> anyhow::Result<UnixPath> {
    let plain = path.components().all(|part| is_name(part) || part == b".");
    ensure!(plain, "the archive has the path {path}, which leads out of it");
    Ok(path.components().skip(1).collect())
}

/// Whether a link at `inner` leads to somewhere in the copy. It may climb only at first, through folders that
/// are known to be real: after a name, which may be a link itself, `..` could lead anywhere.
fn stays_inside(inner: &UnixPath, target: &UnixPath) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != b".").collect();
    let climb = parts.iter().take_while(|part| **part == b"..").count();
    climb < inner.components().count() && parts[climb..].iter().all(|part| is_name(part))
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
    use indicatif::ProgressBar;
    use tar::{Builder, Header};

    use super::*;

    /// Unpacks a file of each name.
    fn unpack_files(names: &[&str], folder: &Path) -> CopyStats {
        let mut archive = Builder::new(Vec::new());
        for name in names {
            // The builder's own ways to name a member would read it as a path of this system.
            archive.append_pax_extensions([("path", format!("./{name}").as_bytes())]).unwrap();
            let mut header = Header::new_ustar();
            header.set_mode(0o644);
            header.set_size(1);
            archive.append_data(&mut header, "unnamed", &b"x"[..]).unwrap();
        }
        let stats = CopyStats { files: 0, bytes: 0, skipped: 0, bar: ProgressBar::hidden() };
        unpack(&archive.into_inner().unwrap()[..], folder, &UnixPath::default(), stats).unwrap()
    }

    fn count(folder: &Path) -> u64 {
        fs::read_dir(folder).unwrap().count() as u64
    }

    #[test]
    fn names_that_windows_would_follow_stay_in_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let absolute = outside.path().join("victim").to_str().unwrap().replace('/', "_");
        let names =
            [r"..\..\victim", r"\victim", "C:victim", "a:stream", "NUL", "aux.c", ".. ", &absolute, "a"];
        let folder = outside.path().join("above/folder");
        let stats = unpack_files(&names, &folder);
        let kept = if cfg!(windows) { 1 } else { names.len() as u64 };
        assert_eq!((stats.files, count(&folder), stats.skipped), (kept, kept, names.len() as u64 - kept));
        assert_eq!([outside.path(), &outside.path().join("above")].map(count), [1, 1]);
    }

    #[test]
    fn names_that_differ_only_in_case_are_both_kept_or_one_is_reported() {
        let folder = tempfile::tempdir().unwrap();
        // The second copy replaces the first.
        for _ in 0..2 {
            let stats = unpack_files(&["README", "readme"], folder.path());
            assert_eq!((stats.files, stats.files + stats.skipped), (count(folder.path()), 2));
        }
    }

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
            assert_eq!(
                stays_inside(&UnixPath::new(link), &UnixPath::new(target)),
                kept,
                "{link} -> {target}"
            );
        }
    }
}

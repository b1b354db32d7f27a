//! Unpacks an upload or a source, a tar or a zip file, with the rights of the calling user.
//!
//! Each file appears whole or not at all; the archive as a whole does not. Links are followed like any
//! other path, which gives an archive no more reach than its sender has.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use forkyard_protocol::agent::{Extract, RefusalKind};
use rustix::fs::{CWD, Mode};

use super::place::FileBatch;
use super::staging::Staging;
use crate::archive::{
    ArchiveMember, MemberKind, Modified, TarReader, cut_short, decompress, peek, unreadable, zip,
};
use crate::refusal::{Result, cannot_file, invalid, refuse};

/// The most that the paths of unfinished directories may add up to, since they are kept to the archive's end.
const MAX_UNFINISHED_PATH_BYTES: usize = 32 * 1024 * 1024;
const OWNER_RIGHTS: u32 = 0o700;
const SETGID: u32 = 0o2000;

pub fn extract(request: &Extract, input: impl BufRead) -> Result<()> {
    let (directory, preserve) = (PathBuf::from(&request.directory), request.preserve);
    let mut extraction = Extraction { directory, preserve, ..Extraction::default() };
    let (magic, input) = peek(input).map_err(unreadable)?;
    let added = match magic.as_slice() {
        [] => Err(cut_short()),
        magic if zip::is_zip(magic) => extraction.add_zip(input, request.max_bytes),
        _ => extraction.add_tar(input, request.max_bytes),
    };
    // The files before a failure are whole.
    extraction.batch.publish().and(added)?;
    extraction.finish_directories()
}

#[derive(Default)]
struct Extraction {
    directory: PathBuf,
    preserve: bool,
    batch: FileBatch,
    /// The directory of the last entry, which is known to exist.
    last_parent: PathBuf,
    /// Directories whose modes would keep us from filling them, or whose times filling them would change.
    unfinished: Vec<(PathBuf, u32, Modified)>,
    unfinished_bytes: usize,
}

impl Extraction {
    fn add_tar(&mut self, input: impl BufRead, max_bytes: u64) -> Result<()> {
        let mut archive = TarReader::new(decompress(input).map_err(unreadable)?, max_bytes);
        while let Some(member) = archive.next_member()? {
            self.add(&member, |file, path| archive.copy_to(file, path))?;
        }
        Ok(())
    }

    fn add_zip(&mut self, input: impl BufRead, max_bytes: u64) -> Result<()> {
        let failed = cannot_file("store the zip file in", &self.directory);
        fs::create_dir_all(&self.directory).map_err(&failed)?;
        let spool = Staging::default().draft_for(&self.directory.join("zip")).map_err(&failed)?;
        let file = spool.file.try_clone().map_err(failed)?;
        zip::read(input, file, max_bytes, |member, content| {
            self.add(member, |file, path| zip::copy(content, file, path))
        })
    }

    /// `fill` writes the member's content, if it is a file.
    fn add(&mut self, member: &ArchiveMember, fill: impl FnOnce(&File, &Path) -> Result<()>) -> Result<()> {
        let path = self.directory.join(&member.path);
        if let Some(parent) = path.parent().filter(|parent| *parent != self.last_parent) {
            fs::create_dir_all(parent).map_err(cannot_file("create the directory", parent))?;
            parent.clone_into(&mut self.last_parent);
        }
        let modified = self.preserve.then_some(member.modified);
        let set_time = |path: &Path| modified.map_or(Ok(()), |time| time.set_on_path(path));
        match &member.kind {
            MemberKind::File { size } => {
                if self.preserve {
                    // Whatever cannot be removed is reported when it is written.
                    let _ = fs::remove_file(&path);
                }
                self.batch.file(&path, *size, member.mode, |file| {
                    fill(file, &path)?;
                    let timed =
                        modified.map_or(Ok(()), |time| rustix::fs::futimens(&*file, &time.timestamps()));
                    timed.map_err(cannot_file("set the time of", &path))
                })
            }
            MemberKind::Directory => self.add_directory(path, member),
            MemberKind::Symlink(target) => {
                self.batch.link(&path, |link| symlink(target, link).and_then(|()| set_time(link)))
            }
            MemberKind::HardLink(target) => {
                self.batch.publish()?;
                self.batch.link(&path, |link| fs::hard_link(self.directory.join(target), link))
            }
            MemberKind::Fifo => self.batch.link(&path, |fifo| {
                rustix::fs::mkfifoat(CWD, fifo, Mode::empty())?;
                fs::set_permissions(fifo, Permissions::from_mode(member.mode))?;
                set_time(fifo)
            }),
            MemberKind::Device => Err(invalid(format_args!(
                "{} is a device node, which a sandbox cannot make",
                member.path.display()
            ))),
        }
    }

    fn add_directory(&mut self, path: PathBuf, member: &ArchiveMember) -> Result<()> {
        let created =
            create_directory(&path, member.mode).map_err(cannot_file("create the directory", &path))?;
        let is_own = || {
            path.symlink_metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw())
        };
        let mode = match created {
            Some(mode) if self.preserve || mode & OWNER_RIGHTS != OWNER_RIGHTS => mode,
            // An archive may list a directory after what is in it.
            None if self.preserve && !member.path.as_os_str().is_empty() && is_own() => member.mode,
            _ => return Ok(()),
        };
        self.unfinished_bytes += path.as_os_str().len();
        self.unfinished.push((path, mode, member.modified));
        if self.unfinished_bytes > MAX_UNFINISHED_PATH_BYTES {
            return Err(refuse(RefusalKind::TooLarge, "the archive has too many directories"));
        }
        Ok(())
    }

    /// A directory is locked before its parents.
    fn finish_directories(mut self) -> Result<()> {
        self.unfinished.sort_by(|(first, ..), (second, ..)| second.cmp(first));
        self.unfinished.iter().try_for_each(|(path, mode, modified)| {
            if self.preserve {
                modified.set_on_path(path).map_err(cannot_file("set the time of", path))?;
            }
            fs::set_permissions(path, Permissions::from_mode(*mode))
                .map_err(cannot_file("set the mode of", path))
        })
    }
}

/// Makes a directory that its owner can fill, and returns its final mode. One that exists is left alone.
fn create_directory(path: &Path, mode: u32) -> io::Result<Option<u32>> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => return Ok(None),
        result => result?,
    }
    // Within a directory that a group shares, a new one is shared too.
    let mode = mode | (fs::metadata(path)?.mode() & SETGID);
    fs::set_permissions(path, Permissions::from_mode(mode | OWNER_RIGHTS))?;
    Ok(Some(mode))
}

#[cfg(test)]
mod tests;

//! Unpacks an uploaded, gzipped tar with the rights of the calling user.
//!
//! Each file appears whole or not at all; the archive as a whole does not. Links are followed like any
//! other path, which gives an archive no more reach than its sender has.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use forkyard_protocol::agent::{Extract, RefusalKind};

use super::place::Batch;
use crate::archive::{Archive, Kind, Member, gunzip};
use crate::refusal::{Result, cannot_file, invalid, refuse};

/// The most that the paths of an archive's read-only directories may add up to, since they are kept to its end.
const MAX_LOCKED_PATH_BYTES: usize = 16 * 1024 * 1024;
const OWNER_RIGHTS: u32 = 0o700;
const SETGID: u32 = 0o2000;

pub fn extract(request: &Extract, input: impl BufRead) -> Result<()> {
    let mut archive = Archive::new(gunzip(input), request.max_bytes);
    let mut extraction = Extraction { directory: PathBuf::from(&request.directory), ..Extraction::default() };
    let mut add_all = || {
        while let Some(member) = archive.next_member()? {
            extraction.add(&member, &mut archive)?;
        }
        Ok(())
    };
    let added = add_all();
    // The files before a failure are whole.
    extraction.batch.publish().and(added)?;
    extraction.lock_directories()
}

#[derive(Default)]
struct Extraction {
    directory: PathBuf,
    batch: Batch,
    /// The directory of the last entry, which is known to exist.
    last_parent: PathBuf,
    /// New directories whose modes would keep us from filling them.
    locked: Vec<(PathBuf, u32)>,
    locked_bytes: usize,
}

impl Extraction {
    fn add(&mut self, member: &Member, archive: &mut Archive<impl BufRead>) -> Result<()> {
        let path = self.directory.join(&member.path);
        if let Some(parent) = path.parent().filter(|parent| *parent != self.last_parent) {
            fs::create_dir_all(parent).map_err(cannot_file("create the directory", parent))?;
            parent.clone_into(&mut self.last_parent);
        }
        let unsupported =
            |what| invalid(format_args!("{} is {what}, which cannot be uploaded", member.path.display()));
        match &member.kind {
            Kind::File { size } => {
                self.batch.file(&path, *size, member.mode, |file| archive.copy_to(file, &path))
            }
            Kind::Directory => self.add_directory(path, member.mode),
            Kind::Symlink(target) => self.batch.link(&path, |link| symlink(target, link)),
            Kind::HardLink(target) => {
                self.batch.publish()?;
                self.batch.link(&path, |link| fs::hard_link(self.directory.join(target), link))
            }
            Kind::Fifo => Err(unsupported("a FIFO")),
            Kind::Device => Err(unsupported("a device node")),
        }
    }

    fn add_directory(&mut self, path: PathBuf, mode: u32) -> Result<()> {
        let Some(mode) = create_directory(&path, mode).map_err(cannot_file("create the directory", &path))?
        else {
            return Ok(());
        };
        if mode & OWNER_RIGHTS != OWNER_RIGHTS {
            self.locked_bytes += path.as_os_str().len();
            self.locked.push((path, mode));
        }
        if self.locked_bytes > MAX_LOCKED_PATH_BYTES {
            return Err(refuse(RefusalKind::TooLarge, "the archive has too many read-only directories"));
        }
        Ok(())
    }

    /// A directory was made after its parents, so it is locked before them.
    fn lock_directories(&self) -> Result<()> {
        self.locked.iter().rev().try_for_each(|(path, mode)| {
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

//! Applies one OCI layer to the layers beneath it, flattening its whiteouts.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use forkyard_protocol::agent::RefusalKind;
use rustix::fs::{CWD, Mode, XattrFlags};

use crate::archive::{ArchiveMember, MemberKind, Modified, TarReader, decompress};
use crate::refusal::{Result, cannot, cannot_file, invalid};

pub const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// After the prefix, this hides all that lower layers have in the directory.
const OPAQUE: &[u8] = b".wh..opq";
const MOUNT_POINTS: [&str; 3] = ["proc", "dev", "sys"];
/// `nobody` and `nogroup` stand in for ids that a sandbox lacks, as they do in the kernel.
const OVERFLOW_ID: u16 = 65534;
const SETUID: u32 = 0o4000;
const SETGID: u32 = 0o2000;

pub fn apply(root: &Path, input: impl BufRead, max_bytes: u64) -> Result<()> {
    let input = decompress(input).map_err(|error| cannot(RefusalKind::Invalid, "read the layer", error))?;
    let mut archive = TarReader::new(input, max_bytes);
    let mut layer = LayerUnpacker { root, written: HashSet::new(), directory_times: Vec::new() };
    while let Some(member) = archive.next_member()? {
        // The top directory's own mode and owner are the keeper's to set.
        let Some(name) = member.path.file_name() else { continue };
        match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            Some(hidden) => layer.white_out(&member.path, hidden)?,
            None => layer.add(&member, &mut archive)?,
        }
    }
    for path in MOUNT_POINTS.map(|name| root.join(name)) {
        ensure_directory(&path).map_err(cannot_file("create the directory", &path))?;
    }
    layer.directory_times.iter().filter(|(path, _)| is_directory(path)).try_for_each(|(path, modified)| {
        modified.set_on_path(path).map_err(cannot_file("set the time of", path))
    })
}

struct LayerUnpacker<'a> {
    root: &'a Path,
    /// This layer's entries and their parents. A whiteout hides only what lies in lower layers.
    written: HashSet<PathBuf>,
    /// Set last, because adding to a directory changes its time.
    directory_times: Vec<(PathBuf, Modified)>,
}

impl LayerUnpacker<'_> {
    fn add(&mut self, member: &ArchiveMember, archive: &mut TarReader<impl BufRead>) -> Result<()> {
        let path = self.root.join(&member.path);
        let failed = cannot_file("unpack", &path);
        self.make_parents(&path).map_err(&failed)?;
        self.written.insert(path.clone());
        match &member.kind {
            MemberKind::File { .. } => {
                let file = replace(&path, || File::create_new(&path)).map_err(&failed)?;
                archive.copy_to(&file, &path)?;
                Ok(())
            }
            MemberKind::Directory => {
                self.directory_times.push((path.clone(), member.modified));
                ensure_directory(&path)
            }
            MemberKind::Symlink(target) => replace(&path, || symlink(target, &path)),
            MemberKind::Fifo => replace(&path, || Ok(rustix::fs::mkfifoat(CWD, &path, Mode::empty())?)),
            // It shares everything else with its target.
            MemberKind::HardLink(target) => {
                return replace(&path, || fs::hard_link(self.root.join(target), &path)).map_err(failed);
            }
            MemberKind::Device => return remove(&path).map_err(failed),
        }
        .and_then(|()| set_rights(&path, member))
        .and_then(|()| member.modified.set_on_path(&path))
        .map_err(failed)
    }

    fn make_parents(&mut self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|parent| !self.written.contains(*parent)) else {
            return Ok(());
        };
        fs::create_dir_all(parent)?;
        self.written.extend(parent.ancestors().map(Path::to_owned));
        Ok(())
    }

    fn white_out(&mut self, whiteout: &Path, hidden: &[u8]) -> Result<()> {
        let path = self.root.join(whiteout);
        let directory = path.parent().unwrap_or(self.root);
        match hidden {
            b"" | b"." | b".." => {
                return Err(invalid(format_args!("the whiteout {} names no file", whiteout.display())));
            }
            OPAQUE => self.make_parents(&path).and_then(|()| self.hide_contents(directory)),
            name => self.hide(&directory.join(OsStr::from_bytes(name))),
        }
        .map_err(cannot_file("apply the whiteout", whiteout))
    }

    fn hide(&self, path: &Path) -> io::Result<()> {
        match self.written.contains(path) {
            false => remove(path),
            true if is_directory(path) => self.hide_contents(path),
            true => Ok(()),
        }
    }

    fn hide_contents(&self, directory: &Path) -> io::Result<()> {
        let paths =
            fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.iter().try_for_each(|path| self.hide(path))
    }
}

/// A change of owner clears setuid bits and file capabilities, so it comes first.
fn set_rights(path: &Path, member: &ArchiveMember) -> io::Result<()> {
    let [uid, gid] = [member.uid, member.gid].map(|id| Some(id.unwrap_or(OVERFLOW_ID).into()));
    lchown(path, uid, gid)?;
    if matches!(member.kind, MemberKind::File { .. } | MemberKind::Directory) {
        for (name, value) in member.attributes.iter().filter(|(name, _)| is_kept(name)) {
            rustix::fs::lsetxattr(path, name.as_slice(), value, XattrFlags::empty())?;
        }
    }
    // The image never meant to lend the rights of a stand-in.
    let dropped = member.uid.map_or(SETUID, |_| 0) | member.gid.map_or(SETGID, |_| 0);
    match member.kind {
        MemberKind::Symlink(_) => Ok(()),
        _ => fs::set_permissions(path, Permissions::from_mode(member.mode & !dropped)),
    }
}

/// The image becomes an overlay's lower layer, so attributes that steer an overlay must not get in.
pub fn is_kept(attribute: &[u8]) -> bool {
    attribute == b"security.capability"
        || attribute.starts_with(b"user.") && !attribute.starts_with(b"user.overlay.")
}

/// Runs `create`, first clearing the path if something is in the way.
fn replace<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => remove(path).and_then(|()| create()),
        result => result,
    }
}

fn ensure_directory(path: &Path) -> io::Result<()> {
    if is_directory(path) { Ok(()) } else { replace(path, || fs::create_dir(path)) }
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|status| status.is_dir())
}

fn remove(path: &Path) -> io::Result<()> {
    match if is_directory(path) { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests;

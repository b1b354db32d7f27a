//! Copies one of the image's layouts over the root, so that one image can serve several kinds of machine.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, Stat, Uid};
use rustix::io::Errno;

use crate::refusal::{Result, cannot_file, invalid};
use crate::root::GuestRoot;

const LAYOUTS: &str = "/usr/share/forkyard/layouts";
/// How deep a layout's directories may nest.
const MAX_DEPTH: usize = 64;

pub fn copy(root: &GuestRoot, name: &str) -> Result<()> {
    if Path::new(name).file_name() != Some(name.as_ref()) {
        return Err(invalid(format_args!("{name:?} is not the name of a layout")));
    }
    let source = Path::new(LAYOUTS).join(name);
    match root.directory(&source) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
        _ => copy_contents(root, &source, Path::new("/")),
    }
}

fn copy_contents(root: &GuestRoot, source: &Path, target: &Path) -> Result<()> {
    if target.components().count() > MAX_DEPTH {
        return Err(invalid(format_args!("{} is nested more than {MAX_DEPTH} deep", source.display())));
    }
    let directory = root.directory(source).map_err(cannot_file("list", source))?;
    for entry in Dir::read_from(&directory).map_err(cannot_file("list", source))? {
        let entry = entry.map_err(cannot_file("list", source))?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let (source, target) = (source.join(name), target.join(name));
        let kind =
            copy_entry(root, &directory, name, &source, &target).map_err(cannot_file("copy", &source))?;
        if kind.is_dir() {
            copy_contents(root, &source, &target)?;
        }
    }
    Ok(())
}

fn copy_entry(
    root: &GuestRoot,
    parent: &OwnedFd,
    name: &OsStr,
    source: &Path,
    target: &Path,
) -> io::Result<FileType> {
    let status = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let kind = FileType::from_raw_mode(status.st_mode);
    match kind {
        FileType::Directory => copy_rights(&status, root.make_directories(target, None)?)?,
        FileType::RegularFile => root.replace_file(target, |file| {
            io::copy(&mut root.file(source)?, file)?;
            copy_rights(&status, file)
        })?,
        FileType::Symlink => root.replace(target, |directory, link| {
            rustix::fs::symlinkat(rustix::fs::readlinkat(parent, name, Vec::new())?, directory, link)?;
            let (uid, gid) = owner(&status);
            Ok(rustix::fs::chownat(directory, link, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?)
        })?,
        _ => return Err(io::Error::other("Not a file, directory or symbolic link")),
    }
    Ok(kind)
}

fn copy_rights(source: &Stat, target: impl AsFd) -> io::Result<()> {
    let current = rustix::fs::fstat(&target)?;
    if (owner(&current), current.st_mode) != (owner(source), source.st_mode) {
        let (uid, gid) = owner(source);
        // A change of owner clears the setuid bit, so it comes first.
        rustix::fs::fchown(&target, uid, gid)?;
        rustix::fs::fchmod(&target, Mode::from_raw_mode(source.st_mode))?;
    }
    Ok(())
}

fn owner(status: &Stat) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(status.st_uid)), Some(Gid::from_raw(status.st_gid)))
}

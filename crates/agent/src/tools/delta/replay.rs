//! Carries out the steps of one layer after another. The tool's root is the tree, so no name leads out of it.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use forkyard_protocol::Name;
use forkyard_protocol::agent::RefusalKind;
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::{DeltaStep, Rights, attributes};
use crate::message;
use crate::refusal::{Result, cannot};
use crate::tools::tree::TreeDirectory;

const PRIVATE: Mode = Mode::RWXU;

pub fn replay(root: &Path, mut input: impl BufRead) -> Result<()> {
    let failed = |cause: io::Error| cannot(RefusalKind::File, "apply a layer", cause);
    while !input.fill_buf().map_err(failed)?.is_empty() {
        let mut tree =
            Tree { entered: vec![TreeDirectory::open(root).map_err(failed)?], file: None, block: Vec::new() };
        while !tree.entered.is_empty() {
            tree.take(message::read_line_blocking(&mut input)?, &mut input).map_err(failed)?;
        }
    }
    Ok(())
}

struct Tree {
    /// From the top down to the current directory.
    entered: Vec<TreeDirectory>,
    file: Option<OpenFile>,
    block: Vec<u8>,
}

struct OpenFile {
    file: File,
    /// How long it is, and how long it is to be. Most get there by their writes, and resizing is slow.
    length: u64,
    size: u64,
}

impl Tree {
    fn take(&mut self, step: DeltaStep, input: &mut impl Read) -> io::Result<()> {
        let here = self.entered.last().ok_or(ErrorKind::InvalidData)?;
        match step {
            DeltaStep::Enter(name) => {
                if here.enter(&name)?.is_none() {
                    remove(here, &name)?;
                    rustix::fs::mkdirat(here, name.as_path(), PRIVATE)?;
                }
                self.entered.push(enter(here, &name)?);
            }
            DeltaStep::Leave(rights) => {
                set_rights(&File::from(here.as_fd().try_clone_to_owned()?), &rights)?;
                self.entered.pop();
            }
            DeltaStep::Remove(name) => remove(here, &name)?,
            DeltaStep::Open { name, kept, size } => {
                let open = |flags| {
                    let flags = flags | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                    rustix::fs::openat(here, name.as_path(), flags, PRIVATE).map(File::from)
                };
                let create = || open(OFlags::CREATE | OFlags::EXCL);
                self.file = Some(if kept {
                    let file = open(OFlags::empty())?;
                    file.set_len(size)?;
                    OpenFile { file, length: size, size }
                } else {
                    let file = match create() {
                        Err(Errno::EXIST) => remove(here, &name).and_then(|()| Ok(create()?))?,
                        created => created?,
                    };
                    OpenFile { file, length: 0, size }
                });
            }
            DeltaStep::Write { offset, length } => {
                // One that is cut short shows when the next step cannot be read.
                self.block.clear();
                input.take(length).read_to_end(&mut self.block)?;
                let open = self.file.as_mut().ok_or(ErrorKind::InvalidData)?;
                open.file.write_all_at(&self.block, offset)?;
                if !self.block.is_empty() {
                    open.length = open.length.max(offset + self.block.len() as u64);
                }
            }
            DeltaStep::Close(rights) => {
                let OpenFile { file, length, size } = self.file.take().ok_or(ErrorKind::InvalidData)?;
                if length < size {
                    file.set_len(size)?;
                }
                set_rights(&file, &rights)?;
            }
            DeltaStep::Link { name, to } => {
                let (target, parents) = to.split_last().ok_or(ErrorKind::InvalidData)?;
                let top = enter(&self.entered[0], &Name(b".".to_vec()))?;
                let parent = parents.iter().try_fold(top, |directory, name| enter(&directory, name))?;
                remove(here, &name)?;
                rustix::fs::linkat(parent, target.as_path(), here, name.as_path(), AtFlags::empty())?;
            }
            DeltaStep::Symlink { name, target, rights } => {
                remove(here, &name)?;
                rustix::fs::symlinkat(target.as_path(), here, name.as_path())?;
                set_owner_and_time(here, &name, &rights)?;
            }
            DeltaStep::Special { name, rights } => {
                remove(here, &name)?;
                rustix::fs::mknodat(
                    here,
                    name.as_path(),
                    FileType::from_raw_mode(rights.mode.into()),
                    PRIVATE,
                    0,
                )?;
                set_owner_and_time(here, &name, &rights)?;
                rustix::fs::chmodat(here, name.as_path(), rights.permissions(), AtFlags::empty())?;
            }
        }
        Ok(())
    }
}

impl Rights {
    fn permissions(&self) -> Mode {
        Mode::from_raw_mode(self.mode.into())
    }

    fn times(&self) -> Timestamps {
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1.into() };
        Timestamps { last_access: time, last_modification: time }
    }
}

fn enter(directory: &TreeDirectory, name: &Name) -> io::Result<TreeDirectory> {
    directory.enter(name)?.ok_or_else(|| ErrorKind::NotADirectory.into())
}

fn remove(directory: &TreeDirectory, name: &Name) -> io::Result<()> {
    match rustix::fs::unlinkat(directory, name.as_path(), AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            let inner = enter(directory, name)?;
            inner.names()?.keys().try_for_each(|name| remove(&inner, name))?;
            Ok(rustix::fs::unlinkat(directory, name.as_path(), AtFlags::REMOVEDIR)?)
        }
        outcome => Ok(outcome?),
    }
}

/// A change of owner clears setuid bits and file capabilities, so it comes first.
fn set_rights(file: &File, rights: &Rights) -> io::Result<()> {
    std::os::unix::fs::fchown(file, Some(rights.uid), Some(rights.gid))?;
    attributes::write(file, &rights.attributes)?;
    rustix::fs::fchmod(file, rights.permissions())?;
    Ok(rustix::fs::futimens(file, &rights.times())?)
}

fn set_owner_and_time(directory: &TreeDirectory, name: &Name, rights: &Rights) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(rights.uid), Gid::from_raw(rights.gid));
    rustix::fs::chownat(directory, name.as_path(), Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    rustix::fs::utimensat(directory, name.as_path(), &rights.times(), AtFlags::SYMLINK_NOFOLLOW)
}

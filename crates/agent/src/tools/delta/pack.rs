//! Finds the steps from one view to another. It looks only where a comparison would.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;

use forkyard_protocol::Name;
use forkyard_protocol::inspect::TreeEntryKind;
use rustix::fs::FileType;

use super::{DeltaStep, Rights, attributes};
use crate::message;
use crate::refusal::Result;
use crate::tools::diff::{Both, BothSides, Candidates, DiffPosition, both, is_same, next_data};
use crate::tools::tree::{FileStatus, TreeDirectory, cannot_do, join};

/// A file's changes are stored in blocks of this size.
const BLOCK_BYTES: u64 = 64 * 1024;
const MAX_DEPTH: usize = 2048;

/// Refuses changes that come to more than `max_bytes`.
pub fn pack(pair: &BothSides, max_bytes: u64, output: impl Write) -> Result<()> {
    let mut packer = DeltaPacker { pair, output, room: max_bytes, path: Vec::new(), linked: HashMap::new() };
    packer.directory(&pair.tops, &pair.candidates).map_err(|cause| {
        let path = packer.path.iter().fold(Name(b"/".to_vec()), |path, name| join(&path, name));
        cannot_do("store", &path)(cause)
    })
}

struct DeltaPacker<'a, W> {
    pair: &'a BothSides,
    output: W,
    room: u64,
    /// The names that lead to the entry at hand.
    path: Vec<Name>,
    /// The first path of each file that has several, and whether that was left as it is.
    linked: HashMap<DeviceAndInode, (Vec<Name>, bool)>,
}

type DeviceAndInode = ((u32, u32), u64);

/// An entry that is no directory.
struct NonDirectory {
    status: FileStatus,
    kind: TreeEntryKind,
    file: Option<File>,
    rights: Rights,
}

impl<W: Write> DeltaPacker<'_, W> {
    fn directory(&mut self, places: &Both<DiffPosition>, candidates: &Candidates) -> io::Result<()> {
        let [before, after] = places.each_ref().map(|place| place.view.as_ref());
        let after = after.ok_or(ErrorKind::NotADirectory)?;
        if self.path.len() > MAX_DEPTH {
            return Err(io::Error::other(format!("it lies more than {MAX_DEPTH} directories deep")));
        }
        let candidates = if before.is_some() { candidates } else { &Candidates::Whole };
        for name in self.pair.names_that_may_differ(places, candidates)? {
            self.path.push(name.clone());
            let old = before.map(|before| before.status(&name)).transpose()?.flatten();
            match after.status(&name)? {
                None if old.is_none() => {}
                None => self.emit(&DeltaStep::Remove(name))?,
                Some(new) if new.kind() == FileType::Directory => {
                    let inner = both(places.each_ref(), |place| place.enter(&name))?;
                    let candidates = candidates.child(&name).unwrap_or(&Candidates::Whole);
                    self.emit(&DeltaStep::Enter(name))?;
                    self.directory(&inner, candidates)?;
                }
                Some(new) => {
                    let old = before.zip(old).filter(|(_, old)| old.kind() == new.kind());
                    let old = old.map(|(before, old)| NonDirectory::open(before, &name, old)).transpose()?;
                    self.leaf(old, NonDirectory::open(after, &name, new)?, name)?;
                }
            }
            self.path.pop();
        }
        let status = after.status(&Name(b".".to_vec()))?.ok_or(ErrorKind::NotFound)?;
        self.emit(&DeltaStep::Leave(rights(&status, attributes::read(after)?)))
    }

    fn leaf(&mut self, old: Option<NonDirectory>, new: NonDirectory, name: Name) -> io::Result<()> {
        let is_unchanged = old.as_ref().map_or(Ok(false), |old| old.is_same(&new))?;
        if new.status.other_names() > 0 {
            let first = self.linked.entry((new.status.device(), new.status.inode()));
            let (to, was_unchanged) = first.or_insert_with(|| (self.path.clone(), is_unchanged));
            if *to != self.path && !(is_unchanged && *was_unchanged) {
                let to = to.clone();
                return self.emit(&DeltaStep::Link { name, to });
            }
        }
        match (new.file, new.kind) {
            _ if is_unchanged => Ok(()),
            (Some(file), _) => {
                // Patching a file in place would change it under all its names.
                let patched = old.filter(|old| old.status.other_names() + new.status.other_names() == 0);
                self.content(name, patched.and_then(|old| old.file).as_ref(), &file)?;
                self.emit(&DeltaStep::Close(new.rights))
            }
            (None, TreeEntryKind::Symlink(target)) => {
                self.emit(&DeltaStep::Symlink { name, target, rights: new.rights })
            }
            (None, _) => self.emit(&DeltaStep::Special { name, rights: new.rights }),
        }
    }

    /// Writes the blocks of `new` that differ from those of `old`, or else from zeros.
    fn content(&mut self, name: Name, old: Option<&File>, new: &File) -> io::Result<()> {
        let size = new.metadata()?.len();
        let old_size = old.map_or(Ok(0), |old| old.metadata().map(|status| status.len()))?;
        self.emit(&DeltaStep::Open { name, kept: old.is_some(), size })?;
        let block = |file: Option<&File>, size: u64, offset: u64, length: u64| -> io::Result<Vec<u8>> {
            let fits = |length| usize::try_from(length).map_err(io::Error::other);
            let (mut bytes, present) =
                (vec![0; fits(length)?], fits(size.saturating_sub(offset).min(length))?);
            file.map_or(Ok(()), |file| file.read_exact_at(&mut bytes[..present], offset)).map(|()| bytes)
        };
        let mut offset = 0;
        while offset < size {
            let length = BLOCK_BYTES.min(size - offset);
            let bytes = block(Some(new), size, offset, length)?;
            if bytes != block(old, old_size, offset, length)? {
                self.emit(&DeltaStep::Write { offset, length })?;
                self.write(&bytes)?;
            }
            offset += length;
            let in_old = old.map_or(Ok(size), |old| next_data(old, offset, size))?;
            offset = next_data(new, offset, size)?.min(in_old).max(offset);
        }
        Ok(())
    }

    fn emit(&mut self, step: &DeltaStep) -> io::Result<()> {
        let line = message::line(step);
        if line.len() > forkyard_protocol::agent::MAX_REQUEST_BYTES {
            return Err(io::Error::other("its attributes are too large"));
        }
        self.write(&line)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or(ErrorKind::FileTooLarge)?;
        self.output.write_all(bytes)
    }
}

impl NonDirectory {
    fn open(directory: &TreeDirectory, name: &Name, status: FileStatus) -> io::Result<Self> {
        let kind = directory.describe(name, &status)?.kind;
        let file = (kind == TreeEntryKind::File).then(|| directory.file(name)).transpose()?;
        let rights = rights(&status, file.as_ref().map_or(Ok(Vec::new()), attributes::read)?);
        Ok(Self { status, kind, file, rights })
    }

    fn is_same(&self, new: &Self) -> io::Result<bool> {
        // Linking or unlinking a name moves an inode's time of change, so this shows that it has the same names.
        let identity = |leaf: &Self| {
            (leaf.status.other_names() > 0)
                .then(|| (leaf.status.inode(), leaf.status.other_names(), leaf.status.changed()))
        };
        if (&self.kind, &self.rights, identity(self)) != (&new.kind, &new.rights, identity(new)) {
            return Ok(false);
        }
        self.file.as_ref().zip(new.file.as_ref()).map_or(Ok(true), |(old, new)| is_same(old, new))
    }
}

fn rights(status: &FileStatus, attributes: Vec<(Name, Vec<u8>)>) -> Rights {
    let status = &status.0;
    let modified = (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec);
    Rights { mode: status.stx_mode, uid: status.stx_uid, gid: status.stx_gid, modified, attributes }
}

//! Writes a tree as a tar stream, in the order of its names, so that one tree always gives the same bytes.
//!
//! Owners, modes, times, hard links and the attributes that an import keeps are all recorded. Sockets are
//! left out, as tar has no type for them.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use forkyard_protocol::inspect::{MAX_FRAME_BYTES, TreeEntry, TreeEntryKind};
use forkyard_protocol::{MAX_PATH_BYTES, Name};
use rustix::buffer::spare_capacity;
use rustix::fs::FileType;
use tar::{Builder, EntryType, Header};

use super::layer::{WHITEOUT_PREFIX, is_kept};
use super::tree::{FileStatus, TreeDirectory, cannot_do, join};
use crate::refusal::{Result, invalid};

/// The most that Linux gives for a list of attributes, or for one value.
const ATTRIBUTE_BYTES: usize = 64 * 1024;

type PaxRecords = Vec<(String, Vec<u8>)>;

/// Packs what is at `source`, which is no link, under the name `top`.
pub fn folder(source: &Name, top: Name, max_bytes: u64, output: impl Write) -> Result<()> {
    let source_path = source.as_path();
    let name = Name(source_path.file_name().map_or(&b"."[..], OsStrExt::as_bytes).to_vec());
    let parent = TreeDirectory::open(source_path.parent().unwrap_or(source_path));
    let mut packer = TarPacker::new(output, false, max_bytes);
    packer.add(&parent.map_err(cannot_do("open", source))?, &name, top)?;
    packer.tar.finish().map_err(cannot_do("pack", source))
}

/// Packs all that is in `root` as an OCI layer.
pub fn layer(root: &Path, max_bytes: u64, output: impl Write) -> Result<()> {
    let top = Name(b"/".to_vec());
    let mut packer = TarPacker::new(output, true, max_bytes);
    packer.add_contents(&TreeDirectory::open(root).map_err(cannot_do("open", &top))?, &Name::default())?;
    packer.tar.finish().map_err(cannot_do("pack", &top))
}

struct TarPacker<W: Write> {
    tar: Builder<W>,
    is_layer: bool,
    /// How many more bytes of files may be packed.
    room: u64,
    /// By device and inode: the first path of each file that has names yet to come, and how many.
    linked: HashMap<((u32, u32), u64), (Name, u32)>,
}

impl<W: Write> TarPacker<W> {
    fn new(output: W, is_layer: bool, room: u64) -> Self {
        Self { tar: Builder::new(output), is_layer, room, linked: HashMap::new() }
    }

    fn add_contents(&mut self, directory: &TreeDirectory, path: &Name) -> Result<()> {
        let mut names = directory.names().map_err(cannot_do("list", path))?.into_keys();
        names.try_for_each(|name| self.add(directory, &name, join(path, &name)))
    }

    fn add(&mut self, parent: &TreeDirectory, name: &Name, path: Name) -> Result<()> {
        // A directory's name gains a slash.
        if path.0.len() >= MAX_PATH_BYTES {
            return Err(invalid(format_args!("the path {path} is too long for an archive")));
        }
        if self.is_layer && name.0.starts_with(WHITEOUT_PREFIX) {
            let fault = "a name that begins with `.wh.` marks a deletion there";
            return Err(invalid(format_args!("an image cannot hold /{path}, as {fault}")));
        }
        let entered = self.write_entry(parent, name, &path).map_err(cannot_do("pack", &path))?;
        entered.map_or(Ok(()), |directory| self.add_contents(&directory, &path))
    }

    /// Gives the entry opened, if it is a directory.
    fn write_entry(
        &mut self,
        parent: &TreeDirectory,
        name: &Name,
        path: &Name,
    ) -> io::Result<Option<TreeDirectory>> {
        let status = parent.status(name)?.filter(|status| status.kind() != FileType::Socket);
        let Some(status) = status else { return Ok(None) };
        let entry = parent.describe(name, &status)?;
        let mut member = PackedEntry::new(&entry, &status);
        if let Some(first) = self.first_path(&status, path) {
            member.set_link(&first);
            return member.write(&mut self.tar, EntryType::Link, path, io::empty()).map(|()| None);
        }
        match &entry.kind {
            TreeEntryKind::File => {
                self.room = self.room.checked_sub(entry.size).ok_or(io::ErrorKind::FileTooLarge)?;
                let file = parent.file(name)?;
                member.add_attributes(&file)?;
                member.header.set_size(entry.size);
                let data = BufReader::with_capacity(MAX_FRAME_BYTES, file);
                member.write(&mut self.tar, EntryType::Regular, path, data)?;
            }
            TreeEntryKind::Directory => {
                let directory = parent.enter(name)?.ok_or(io::ErrorKind::NotADirectory)?;
                member.add_attributes(&directory)?;
                member.write(
                    &mut self.tar,
                    EntryType::Directory,
                    &join(path, &Name::default()),
                    io::empty(),
                )?;
                return Ok(Some(directory));
            }
            TreeEntryKind::Symlink(target) => {
                member.set_link(target);
                member.write(&mut self.tar, EntryType::Symlink, path, io::empty())?;
            }
            // Neither an image nor a guest can make a device.
            TreeEntryKind::Other => member.write(&mut self.tar, EntryType::Fifo, path, io::empty())?,
        }
        Ok(None)
    }

    /// The path under which this file has been written already.
    fn first_path(&mut self, status: &FileStatus, path: &Name) -> Option<Name> {
        match self.linked.entry((status.device(), status.inode())) {
            Occupied(seen) if seen.get().1 == 1 => Some(seen.remove().0),
            Occupied(mut seen) => {
                seen.get_mut().1 -= 1;
                Some(seen.get().0.clone())
            }
            Vacant(unseen) => {
                if status.other_names() > 0 {
                    unseen.insert((path.clone(), status.other_names()));
                }
                None
            }
        }
    }
}

/// A header, and PAX records for what it has no room for. Names are set as bytes, since the `tar` crate
/// would tidy a link's target.
struct PackedEntry {
    header: Header,
    records: PaxRecords,
}

impl PackedEntry {
    fn new(entry: &TreeEntry, status: &FileStatus) -> Self {
        let mut header = Header::new_ustar();
        header.set_mode(entry.mode.into());
        header.set_uid(entry.uid.into());
        header.set_gid(entry.gid.into());
        header.set_size(0);
        header.set_mtime(u64::try_from(status.modified_ms() / 1000).unwrap_or(0));
        Self { header, records: Vec::new() }
    }

    fn set_link(&mut self, target: &Name) {
        set_text(&mut self.header.as_old_mut().linkname, &mut self.records, "linkpath", target);
    }

    fn add_attributes(&mut self, file: impl AsFd) -> io::Result<()> {
        let mut names = Vec::with_capacity(ATTRIBUTE_BYTES);
        rustix::fs::flistxattr(&file, spare_capacity(&mut names))?;
        let kept = names.split(|byte| *byte == 0).filter(|name| is_kept(name));
        // A record's key is UTF-8, and ends at the first `=`.
        for name in kept.filter_map(|name| str::from_utf8(name).ok()).filter(|name| !name.contains('=')) {
            let mut value = Vec::with_capacity(ATTRIBUTE_BYTES);
            rustix::fs::fgetxattr(&file, name, spare_capacity(&mut value))?;
            value.shrink_to_fit();
            self.records.push((format!("SCHILY.xattr.{name}"), value));
        }
        Ok(())
    }

    fn write(
        mut self,
        tar: &mut Builder<impl Write>,
        kind: EntryType,
        path: &Name,
        data: impl Read,
    ) -> io::Result<()> {
        set_text(&mut self.header.as_old_mut().name, &mut self.records, "path", path);
        self.header.set_entry_type(kind);
        self.header.set_cksum();
        self.records.sort();
        tar.append_pax_extensions(self.records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        tar.append(&self.header, data)
    }
}

fn set_text(field: &mut [u8], records: &mut PaxRecords, key: &str, Name(text): &Name) {
    let length = text.len().min(field.len());
    field[..length].copy_from_slice(&text[..length]);
    if length < text.len() {
        records.push((key.to_owned(), text.clone()));
    }
}

#[cfg(test)]
mod tests;

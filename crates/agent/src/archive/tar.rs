//! Reads a tar stream one member at a time, in bounded memory.
//!
//! The `tar` crate decodes each header. Its own reader is not used, because that holds an extended header
//! of any size in memory, and splits PAX records at line ends, which names and attributes may contain.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use forkyard_protocol::agent::Refusal;
use tar::{EntryType, Header};

use super::member::relative;
use super::pax::Extensions;
use super::sparse::Sparse;
use super::{ArchiveMember, BLOCK_BYTES, MemberKind, cut_short, too_large, unreadable};
use crate::refusal::{Result, cannot_file, invalid};

const DEFAULT_MODE: u32 = 0o644;
/// GNU's types for the archive's label, and for a directory with a list of its names.
const VOLUME_LABEL: u8 = b'V';
const DUMPED_DIRECTORY: u8 = b'D';
/// The most that the long names and PAX records of one member may add up to.
const MAX_EXTENSION_BYTES: u64 = 1024 * 1024;

pub struct TarReader<R> {
    input: R,
    max_bytes: u64,
    position: u64,
    /// Where the current member's data ends.
    data_end: u64,
    /// Where that data belongs, if the member has holes.
    sparse: Option<Sparse>,
}

impl<R: BufRead> TarReader<R> {
    pub fn new(input: R, max_bytes: u64) -> Self {
        Self { input, max_bytes, position: 0, data_end: 0, sparse: None }
    }

    /// Returns `None` only once the input has been read to its very end, so a gzip trailer has been checked.
    pub fn next_member(&mut self) -> Result<Option<ArchiveMember>> {
        let mut extensions = Extensions::default();
        let mut extension_bytes = 0_u64;
        while let Some(header) = self.next_header()? {
            // A label's size is left blank.
            let size =
                if header.as_old().size == [0; 12] { 0 } else { header.entry_size().map_err(unreadable)? };
            match header.entry_type() {
                EntryType::XGlobalHeader => self.expect(size)?,
                kind if kind.as_byte() == VOLUME_LABEL => self.expect(size)?,
                kind @ (EntryType::XHeader | EntryType::GNULongName | EntryType::GNULongLink) => {
                    extension_bytes = extension_bytes.saturating_add(size).saturating_add(BLOCK_BYTES);
                    if extension_bytes > MAX_EXTENSION_BYTES {
                        let limit = MAX_EXTENSION_BYTES;
                        return Err(invalid(format_args!("a long name or PAX header exceeds {limit} bytes")));
                    }
                    self.expect(size)?;
                    extensions.add(kind, &self.read_data()?)?;
                }
                _ => return self.begin_member(&header, size, &extensions).map(Some),
            }
        }
        if extension_bytes > 0 {
            return Err(cut_short());
        }
        self.pass(u64::MAX, |_| Ok(()))?;
        Ok(None)
    }

    fn begin_member(&mut self, header: &Header, size: u64, extensions: &Extensions) -> Result<ArchiveMember> {
        let (short_name, short_link) = (header.path_bytes(), header.link_name_bytes().unwrap_or_default());
        let name = extensions.get("GNU.sparse.name").or(extensions.get("path")).unwrap_or(&short_name);
        let link = extensions.get("linkpath").unwrap_or(&short_link);
        let (path, size) = (relative(name)?, extensions.number("size")?.unwrap_or(size));
        let kind = match header.entry_type() {
            // The oldest format marks a directory by its name alone.
            EntryType::Regular if name.ends_with(b"/") && size == 0 => MemberKind::Directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.begin_file(header, size, extensions)?
            }
            EntryType::Directory => MemberKind::Directory,
            kind if kind.as_byte() == DUMPED_DIRECTORY => {
                self.expect(size).map(|()| MemberKind::Directory)?
            }
            EntryType::Symlink => MemberKind::Symlink(OsStr::from_bytes(link).into()),
            EntryType::Link => MemberKind::HardLink(relative(link)?),
            EntryType::Fifo => MemberKind::Fifo,
            EntryType::Char | EntryType::Block => MemberKind::Device,
            _ => return Err(invalid(format_args!("{} is an entry of an unknown type", path.display()))),
        };
        let seconds = header.mtime().unwrap_or(0).cast_signed();
        let modified = extensions.modified()?.unwrap_or((seconds, 0));
        // Some writers leave these fields blank for zero.
        let id = |key, field: io::Result<u64>| {
            u16::try_from(extensions.number(key).ok()?.unwrap_or(field.unwrap_or(0))).ok()
        };
        Ok(ArchiveMember {
            uid: id("uid", header.uid()),
            gid: id("gid", header.gid()),
            attributes: extensions.attributes(),
            ..ArchiveMember::new(path, kind, header.mode().unwrap_or(DEFAULT_MODE), modified)?
        })
    }

    /// Reads any map of holes, which lies either before the `stored` bytes or at their start.
    fn begin_file(&mut self, header: &Header, stored: u64, extensions: &Extensions) -> Result<MemberKind> {
        if header.entry_type().is_gnu_sparse() {
            self.sparse = Some(Sparse::of_gnu(header, || self.read_block())?);
            self.expect(stored)?;
        } else {
            let end = self.within_limit(stored)?;
            self.sparse = Sparse::of_pax(extensions, || self.read_block())?;
            self.data_end = end;
        }
        let stored = self.data_end.checked_sub(self.position);
        match (&self.sparse, stored) {
            (None, Some(size)) => Ok(MemberKind::File { size }),
            (Some(sparse), Some(stored)) if sparse.stored_bytes() == stored => {
                Ok(MemberKind::File { size: sparse.size })
            }
            _ => Err(invalid("the map of a sparse file does not match its data")),
        }
    }

    /// Writes the current member's data to the empty `file`, which is at `path`.
    pub fn copy_to(&mut self, mut file: &File, path: &Path) -> Result<()> {
        let failed = cannot_file("write", path);
        let Some(Sparse { size, extents }) = self.sparse.take() else {
            return self.pass_data(|chunk| file.write_all(chunk).map_err(&failed));
        };
        for extent in extents {
            file.seek(SeekFrom::Start(extent.start)).map_err(&failed)?;
            self.expect(extent.end - extent.start)?;
            self.pass_data(|chunk| file.write_all(chunk).map_err(&failed))?;
        }
        file.set_len(size).map_err(failed)
    }

    /// Like other readers, this lets an archive end after any member, without padding or an end marker.
    fn next_header(&mut self) -> Result<Option<Header>> {
        self.pass_data(|_| Ok(()))?;
        self.pass(self.position.next_multiple_of(BLOCK_BYTES), |_| Ok(()))?;
        if self.input.fill_buf().map_err(unreadable)?.is_empty() {
            return Ok(None);
        }
        let (is_first, mut block) = (self.position == 0, Vec::new());
        self.expect(BLOCK_BYTES)?;
        self.pass(self.data_end, |chunk| block.write_all(chunk).map_err(unreadable))?;
        if self.position < self.data_end {
            return Err(if is_first { not_an_archive(&block) } else { cut_short() });
        }
        if block.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let header = Header::from_byte_slice(&block);
        let mut summed = header.clone();
        summed.set_cksum();
        if header.cksum().ok() != summed.cksum().ok() {
            let damaged = invalid("the archive is damaged: a header's checksum is wrong");
            return Err(if is_first { not_an_archive(&block) } else { damaged });
        }
        Ok(Some(summed))
    }

    /// Notes that `size` bytes of data follow, and refuses at once if they would pass the limit.
    fn expect(&mut self, size: u64) -> Result<()> {
        self.data_end = self.within_limit(size)?;
        Ok(())
    }

    fn within_limit(&self, size: u64) -> Result<u64> {
        self.position
            .checked_add(size)
            .filter(|end| *end <= self.max_bytes)
            .ok_or_else(|| too_large(self.max_bytes))
    }

    fn read_block(&mut self) -> Result<Vec<u8>> {
        self.expect(BLOCK_BYTES)?;
        self.read_data()
    }

    fn read_data(&mut self) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        self.pass_data(|chunk| data.write_all(chunk).map_err(unreadable))?;
        Ok(data)
    }

    fn pass_data(&mut self, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.pass(self.data_end, take)?;
        if self.position < self.data_end { Err(cut_short()) } else { Ok(()) }
    }

    /// Hands the input to `take`, up to the position `end` or the input's own end.
    fn pass(&mut self, end: u64, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while self.position < end {
            let chunk = self.input.fill_buf().map_err(unreadable)?;
            let length = chunk.len().min(usize::try_from(end - self.position).unwrap_or(usize::MAX));
            if length == 0 {
                break;
            }
            take(&chunk[..length])?;
            self.input.consume(length);
            self.position = self.within_limit(length as u64)?;
        }
        Ok(())
    }
}

fn not_an_archive(start: &[u8]) -> Refusal {
    let rest = if start.trim_ascii_start().starts_with(b"<") { "but a web page" } else { "or is damaged" };
    invalid(format_args!("the archive is not a tar file, {rest}"))
}

//! Reads a tar stream one member at a time, in bounded memory.
//!
//! The `tar` crate decodes each header. Its own reader is not used, because that holds an extended header
//! of any size in memory, and splits PAX records at line ends, which names and attributes may contain.

mod gzip;
mod member;
#[cfg(test)]
pub mod testing;

use std::io::{self, BufRead, Write};
use std::path::Path;

use forkyard_protocol::agent::{Refusal, RefusalKind};
use tar::{EntryType, Header};

pub use self::gzip::gunzip;
use self::member::Extensions;
pub use self::member::{Kind, Member};
use crate::refusal::{Result, cannot, cannot_file, invalid, refuse};

const BLOCK_BYTES: u64 = 512;
/// The most that the long names and PAX records of one member may add up to.
const MAX_EXTENSION_BYTES: u64 = 1024 * 1024;

pub struct Archive<R> {
    input: R,
    max_bytes: u64,
    position: u64,
    /// Where the current member's data ends.
    data_end: u64,
}

impl<R: BufRead> Archive<R> {
    pub fn new(input: R, max_bytes: u64) -> Self {
        Self { input, max_bytes, position: 0, data_end: 0 }
    }

    /// Returns `None` only once the input has been read to its very end, so a gzip trailer has been checked.
    pub fn next_member(&mut self) -> Result<Option<Member>> {
        let mut extensions = Extensions::default();
        let mut extension_bytes = 0_u64;
        while let Some(header) = self.next_header()? {
            let size = header.entry_size().map_err(unreadable)?;
            match header.entry_type() {
                EntryType::XGlobalHeader => self.expect(size)?,
                kind @ (EntryType::XHeader | EntryType::GNULongName | EntryType::GNULongLink) => {
                    extension_bytes = extension_bytes.saturating_add(size).saturating_add(BLOCK_BYTES);
                    if extension_bytes > MAX_EXTENSION_BYTES {
                        let limit = MAX_EXTENSION_BYTES;
                        return Err(invalid(format_args!("a long name or PAX header exceeds {limit} bytes")));
                    }
                    self.expect(size)?;
                    extensions.add(kind, &self.read_data()?)?;
                }
                _ => {
                    let member = Member::new(&header, extensions)?;
                    if let Kind::File { size } = member.kind {
                        self.expect(size)?;
                    }
                    return Ok(Some(member));
                }
            }
        }
        if extension_bytes > 0 {
            return Err(cut_short());
        }
        self.pass(u64::MAX, |_| Ok(()))?;
        Ok(None)
    }

    /// Writes the current member's data to `file`, which is at `path`.
    pub fn copy_to(&mut self, file: &mut impl Write, path: &Path) -> Result<()> {
        self.pass_data(|chunk| file.write_all(chunk).map_err(cannot_file("write", path)))
    }

    /// Like other readers, this lets an archive end after any member, without padding or an end marker.
    fn next_header(&mut self) -> Result<Option<Header>> {
        self.pass_data(|_| Ok(()))?;
        self.pass(self.position.next_multiple_of(BLOCK_BYTES), |_| Ok(()))?;
        if self.input.fill_buf().map_err(unreadable)?.is_empty() {
            return Ok(None);
        }
        self.expect(BLOCK_BYTES)?;
        let block = self.read_data()?;
        if block.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let header = Header::from_byte_slice(&block);
        let mut summed = header.clone();
        summed.set_cksum();
        if header.cksum().ok() != summed.cksum().ok() {
            return Err(invalid(
                "the archive is not a tar file, or is damaged: a header's checksum is wrong",
            ));
        }
        Ok(Some(summed))
    }

    /// Notes that `size` bytes of data follow, and refuses at once if they would pass the limit.
    fn expect(&mut self, size: u64) -> Result<()> {
        self.data_end = self.within_limit(size)?;
        Ok(())
    }

    fn within_limit(&self, size: u64) -> Result<u64> {
        self.position.checked_add(size).filter(|end| *end <= self.max_bytes).ok_or_else(|| {
            refuse(
                RefusalKind::TooLarge,
                format_args!("the archive unpacks to more than {} bytes", self.max_bytes),
            )
        })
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

fn unreadable(error: io::Error) -> Refusal {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        cut_short()
    } else {
        cannot(RefusalKind::Invalid, "read the archive", error)
    }
}

fn cut_short() -> Refusal {
    invalid("the archive is cut short")
}

//! The maps that say where a sparse file's data lies, in GNU's own format and its three for PAX.

use std::ops::Range;

use forkyard_protocol::agent::Refusal;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::pax::{Extensions, parse};
use super::unreadable;
use crate::refusal::{Result, invalid};

const MAX_EXTENTS: usize = 1 << 20;
/// Those of the largest number.
const MAX_DIGITS: usize = 20;

pub struct Sparse {
    /// With the holes.
    pub size: u64,
    /// In order, apart, and within the size.
    pub extents: Vec<Range<u64>>,
}

impl Sparse {
    /// The map begins in the header, and goes on in blocks of its own.
    pub fn of_gnu(header: &Header, mut next_block: impl FnMut() -> Result<Vec<u8>>) -> Result<Self> {
        let header = header.as_gnu().ok_or_else(malformed)?;
        let mut sparse = Self { size: header.real_size().map_err(unreadable)?, extents: Vec::new() };
        sparse.add_entries(&header.sparse)?;
        let (mut goes_on, mut block) = (header.is_extended(), GnuExtSparseHeader::new());
        while goes_on {
            block.as_mut_bytes().copy_from_slice(&next_block()?);
            sparse.add_entries(block.sparse())?;
            goes_on = block.is_extended();
        }
        Ok(sparse)
    }

    /// The map is in a record or, since version 1.0, in the first blocks of the data. Gives nothing for a plain file.
    pub fn of_pax(
        extensions: &Extensions,
        next_block: impl FnMut() -> Result<Vec<u8>>,
    ) -> Result<Option<Self>> {
        let version = extensions.number("GNU.sparse.major")?;
        let size = extensions.number("GNU.sparse.realsize")?.or(extensions.number("GNU.sparse.size")?);
        let map = extensions.get("GNU.sparse.map");
        if version.is_none() && size.is_none() && map.is_none() {
            return Ok(None);
        }
        let mut sparse = Self { size: size.ok_or_else(malformed)?, extents: Vec::new() };
        match version {
            None | Some(0) => sparse.add_list(map.unwrap_or_default())?,
            Some(1) => sparse.add_lines(next_block)?,
            Some(version) => {
                return Err(invalid(format_args!("a sparse file has the unknown format {version}")));
            }
        }
        Ok(Some(sparse))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    fn add_entries(&mut self, entries: &[GnuSparseHeader]) -> Result<()> {
        entries.iter().take_while(|entry| !entry.is_empty()).try_for_each(|entry| {
            self.add(entry.offset().map_err(unreadable)?, entry.length().map_err(unreadable)?)
        })
    }

    fn add_list(&mut self, list: &[u8]) -> Result<()> {
        let mut numbers = list.split(|byte| *byte == b',').filter(|digits| !digits.is_empty()).map(parse);
        while let Some(offset) = numbers.next() {
            let (offset, length) = offset.zip(numbers.next().flatten()).ok_or_else(malformed)?;
            self.add(offset, length)?;
        }
        Ok(())
    }

    /// A count, and then each offset and length, on lines of their own.
    fn add_lines(&mut self, mut next_block: impl FnMut() -> Result<Vec<u8>>) -> Result<()> {
        let mut unread = Vec::new();
        let mut number = || loop {
            if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let number = parse::<u64>(&unread[..end]);
                unread.drain(..=end);
                return number.ok_or_else(malformed);
            }
            if unread.len() > MAX_DIGITS {
                return Err(malformed());
            }
            unread.extend(next_block()?);
        };
        (0..number()?).try_for_each(|_| self.add(number()?, number()?))
    }

    fn add(&mut self, offset: u64, length: u64) -> Result<()> {
        if self.extents.len() == MAX_EXTENTS {
            return Err(invalid(format_args!("a sparse file has more than {MAX_EXTENTS} pieces")));
        }
        let follows = self.extents.last().is_none_or(|last| last.end <= offset);
        let end = offset.checked_add(length).filter(|end| follows && *end <= self.size);
        self.extents.push(offset..end.ok_or_else(malformed)?);
        Ok(())
    }
}

fn malformed() -> Refusal {
    invalid("the map of a sparse file is malformed")
}

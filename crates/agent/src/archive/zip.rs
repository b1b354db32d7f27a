//! Reads a zip file as `unzip` does. Its directory is at its end, so it is stored before it is read.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flate2::bufread::DeflateDecoder;
use forkyard_protocol::MAX_PATH_BYTES;
use forkyard_protocol::agent::Refusal;
use rawzip::extra_fields::ExtraFieldId;
use rawzip::time::UtcDateTime;
use rawzip::{
    CompressionMethod, CreatorSystem, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ZipArchive,
    ZipFileHeaderRecord as Record,
};
use rustix::fs::FileType;

use super::member::relative;
use super::{ArchiveMember, BLOCK_BYTES, MemberKind, decompress, too_large, unreadable};
use crate::refusal::{Result, cannot_file, invalid};

const BUFFER_BYTES: usize = 64 * 1024;
/// What is taken off the modes of members that have none of Unix's.
const UMASK: u32 = 0o022;

pub fn is_zip(magic: &[u8]) -> bool {
    // The first member; the end of an empty archive; and the mark of one that might have been split.
    matches!(
        magic,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', b'0', b'0', b'P', b'K', 3, 4, ..]
    )
}

/// Stores `input` in the empty file `spool`, and gives `take` each member with its content.
pub fn read(
    input: impl Read,
    mut spool: File,
    max_bytes: u64,
    mut take: impl FnMut(&ArchiveMember, &mut dyn BufRead) -> Result<()>,
) -> Result<()> {
    let stored = io::copy(&mut input.take(max_bytes.saturating_add(1)), &mut spool);
    if stored.map_err(cannot_file("store", Path::new("the zip file")))? > max_bytes {
        return Err(too_large(max_bytes));
    }
    let mut buffer = vec![0; MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipArchive::from_file(spool, &mut buffer).map_err(damaged)?;
    let (mut records, mut room) = (archive.entries(&mut buffer), max_bytes);
    while let Some(record) = records.next_entry().map_err(damaged)? {
        let size = record.uncompressed_size_hint();
        room = room.checked_sub(size.saturating_add(BLOCK_BYTES)).ok_or_else(|| too_large(max_bytes))?;
        let entry = archive.get_entry(record.wayfinder()).map_err(damaged)?;
        let decoder = decoder(&record, BufReader::with_capacity(BUFFER_BYTES, entry.reader()))?;
        // This fails as soon as there is more than the record says.
        let mut content = BufReader::with_capacity(BUFFER_BYTES, entry.verifying_reader(decoder));
        take(&member(&record, &mut content)?, &mut content)?;
    }
    Ok(())
}

/// Writes a member's content to `file`, which is at `path`.
pub fn copy(content: &mut dyn BufRead, mut file: &File, path: &Path) -> Result<()> {
    while let chunk @ [_, ..] = content.fill_buf().map_err(unreadable)? {
        file.write_all(chunk).map_err(cannot_file("write", path))?;
        let length = chunk.len();
        content.consume(length);
    }
    Ok(())
}

fn decoder<'a>(record: &Record<'_>, stored: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    let name = OsStr::from_bytes(record.file_path().as_bytes()).display();
    match record.compression_method() {
        _ if record.flags().is_encrypted() => {
            Err(invalid(format_args!("{name} in the zip file is encrypted")))
        }
        _ if record.uncompressed_size_hint() == 0 => Ok(Box::new(io::empty())),
        CompressionMethod::STORE => Ok(Box::new(stored)),
        CompressionMethod::DEFLATE => Ok(Box::new(DeflateDecoder::new(stored))),
        CompressionMethod::BZIP2 | CompressionMethod::ZSTD | CompressionMethod::XZ => {
            Ok(Box::new(decompress(stored).map_err(unreadable)?))
        }
        method => Err(invalid(format_args!(
            "{name} in the zip file has the unsupported compression method {method}"
        ))),
    }
}

fn member(record: &Record<'_>, content: &mut impl Read) -> Result<ArchiveMember> {
    let (name, system) = (name(record), record.version_made_by().creator_system());
    let unix_mode = record.external_attributes() >> 16;
    let has_mode = matches!(system, CreatorSystem::UNIX | CreatorSystem::MACOS) && unix_mode != 0;
    let kind = if name.ends_with(b"/") {
        MemberKind::Directory
    } else if has_mode && FileType::from_raw_mode(unix_mode) == FileType::Symlink {
        let mut target = Vec::new();
        content.take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target).map_err(unreadable)?;
        MemberKind::Symlink(OsStr::from_bytes(&target).into())
    } else {
        MemberKind::File { size: record.uncompressed_size_hint() }
    };
    let is_read_only = record.external_attributes() & 1 != 0;
    let mode = match kind {
        _ if has_mode => unix_mode & 0o777,
        MemberKind::Directory => 0o777 & !UMASK,
        _ if is_read_only => 0o444,
        _ => 0o666 & !UMASK,
    };
    // A time without a zone is taken for the sandbox's, which is UTC.
    let time = record.last_modified();
    let time = UtcDateTime::from_components(
        time.year(),
        time.month(),
        time.day(),
        time.hour(),
        time.minute(),
        time.second(),
        0,
    );
    ArchiveMember::new(relative(&name)?, kind, mode, (time.map_or(0, |time| time.to_unix()), 0))
}

/// Windows may give a name in its own code page and again in UTF-8, and with backslashes.
fn name(record: &Record<'_>) -> Vec<u8> {
    let own = record.file_path().as_bytes();
    let prefix = [[1].as_slice(), &rawzip::crc32(own).to_le_bytes()].concat();
    let in_utf8 = record.extra_fields().find(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNICODE_PATH);
    let name =
        in_utf8.and_then(|(_, field)| field.strip_prefix(prefix.as_slice())).filter(|name| !name.is_empty());
    let name = name.unwrap_or(own);
    let has_backslashes =
        record.version_made_by().creator_system() == CreatorSystem::FAT && !name.contains(&b'/');
    name.iter().map(|byte| if has_backslashes && *byte == b'\\' { b'/' } else { *byte }).collect()
}

fn damaged(error: rawzip::Error) -> Refusal {
    invalid(format_args!("the zip file is damaged or cut short: {error}"))
}

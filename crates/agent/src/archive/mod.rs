//! Reads archives one member at a time, in bounded memory.

mod compression;
mod gzip;
mod member;
mod pax;
mod sparse;
mod tar;
#[cfg(test)]
pub mod testing;
pub mod zip;

use std::io;

use forkyard_protocol::agent::{Refusal, RefusalKind};

pub use self::compression::{decompress, peek};
pub use self::gzip::gunzip;
pub use self::member::{ArchiveMember, MemberKind, Modified};
pub use self::tar::TarReader;
use crate::refusal::{cannot, invalid, refuse};

/// The size of a tar's header, and what any member counts for besides its content.
const BLOCK_BYTES: u64 = 512;

pub fn unreadable(error: io::Error) -> Refusal {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        cut_short()
    } else {
        cannot(RefusalKind::Invalid, "read the archive", error)
    }
}

pub fn cut_short() -> Refusal {
    invalid("the archive is cut short")
}

fn too_large(max_bytes: u64) -> Refusal {
    refuse(RefusalKind::TooLarge, format_args!("the archive unpacks to more than {max_bytes} bytes"))
}

//! Reaching what lies inside a volume.
//!
//! The keeper takes nothing in there on trust, not even what it should have made itself. Each name is opened
//! beneath its volume, through no link, and must be of the type that is expected.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

use crate::error::{ErrorContext, Result};

/// With `OFlags::CREATE`, a missing file is made for root alone.
pub fn open_beneath(volume: impl AsRef<Path>, name: &str, kind: FileType, flags: OFlags) -> Result<File> {
    let open = || -> io::Result<File> {
        let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        // A FIFO must not hold the keeper up. No device opens, since the pools are mounted `nodev`.
        let flags = flags | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::openat2(File::open(&volume)?, name, flags, mode, confined)?;
        if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != kind {
            return Err(io::Error::other("it is another type of file"));
        }
        rustix::io::ioctl_fionbio(&file, false)?;
        Ok(file.into())
    };
    open().step(format_args!("open {name} in {}", volume.as_ref().display()))
}

/// For an overlay's layers, which it takes by name. The answer stays true, since no guest is ever given
/// the top directory of a disk or a snapshot.
pub fn require_directory(volume: impl AsRef<Path>, name: &str) -> Result<()> {
    open_beneath(volume, name, FileType::Directory, OFlags::DIRECTORY).map(drop)
}

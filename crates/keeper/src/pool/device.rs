//! The loop device beneath a pool.
//!
//! Two devices on one file would be two filesystems overwriting each other. Running sandboxes keep
//! the device alive without a keeper, so a new keeper always looks for it first.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use forkyard_linux::loop_device;
use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;

use crate::error::Unless;
use crate::{host, wait};

pub const BLOCK_SIZE: u32 = 4096;
pub const CONTROL: &str = "/dev/loop-control";

const BTRFS_STATISTICS: &str = "/sys/fs/btrfs";

pub struct LoopDevice {
    pub path: PathBuf,
    /// Keeps the device attached. It is read-only, since a kernel may refuse to mount one that has writers.
    pub file: File,
}

impl LoopDevice {
    pub fn find_or_attach(backing: &File) -> io::Result<Self> {
        if let Some(device) = Self::find(backing)? {
            return Ok(device);
        }
        let control = File::open(CONTROL)?;
        loop {
            let path = node(&format!("loop{}", loop_device::find_free(&control)?))?;
            let writable = File::options().read(true).write(true).open(&path)?;
            // Another process may have taken the same free device.
            if loop_device::attach(&writable, backing, BLOCK_SIZE).unless(ErrorKind::ResourceBusy)?.is_some()
            {
                return Ok(Self { file: File::open(&path)?, path });
            }
        }
    }

    /// The directory in sysfs of the filesystem that is mounted from this device.
    ///
    /// Its UUID would not do: a copy that runs beside its original can report the original's.
    pub fn statistics(&self) -> io::Result<PathBuf> {
        let name = self.path.file_name().unwrap_or_default();
        let mut directories =
            host::names(BTRFS_STATISTICS)?.into_iter().map(|uuid| Path::new(BTRFS_STATISTICS).join(uuid));
        let found = directories.find(|directory| directory.join("devices").join(name).exists());
        found.ok_or_else(|| io::Error::other(format!("{BTRFS_STATISTICS} does not list it")))
    }

    /// Lets go, and waits until the kernel has detached the device.
    pub fn release(self, backing: &File) -> io::Result<()> {
        drop(self.file);
        wait::until(wait::TIMEOUT, || Ok(Self::open_if_backed_by(self.path.clone(), backing)?.is_none()))
    }

    fn find(backing: &File) -> io::Result<Option<Self>> {
        for name in host::names("/sys/block")? {
            if fs::exists(format!("/sys/block/{name}/loop"))?
                && let Some(device) = Self::open_if_backed_by(node(&name)?, backing)?
            {
                return Ok(Some(device));
            }
        }
        Ok(None)
    }

    fn open_if_backed_by(path: PathBuf, backing: &File) -> io::Result<Option<Self>> {
        let wanted = backing.metadata()?;
        match File::open(&path).and_then(|file| Ok((loop_device::backing_file(&file)?, file))) {
            Ok((found, file)) => Ok((found == (wanted.dev(), wanted.ino())).then_some(Self { path, file })),
            // The device has no file, or is losing it.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        }
    }
}

/// A block device's path. A container's `/dev` is a copy from when it started, so a newer device is added.
fn node(name: &str) -> io::Result<PathBuf> {
    let path = Path::new("/dev").join(name);
    if !fs::exists(&path)? {
        let numbers = fs::read_to_string(format!("/sys/block/{name}/dev"))?;
        let parse = |(major, minor): (&str, &str)| major.parse().ok().zip(minor.parse().ok());
        let unreadable = || io::Error::other(format!("sysfs has no device number for {name}"));
        let (major, minor) = numbers.trim().split_once(':').and_then(parse).ok_or_else(unreadable)?;
        let (mode, device) = (Mode::RUSR | Mode::WUSR, rustix::fs::makedev(major, minor));
        rustix::fs::mknodat(CWD, &path, FileType::BlockDevice, mode, device)
            .unless(ErrorKind::AlreadyExists)?;
    }
    Ok(path)
}

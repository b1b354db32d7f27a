//! The host's files, programs and free memory.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;

use forkyard_linux::process::unshare;
use forkyard_protocol::keeper::FailureKind;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{CapabilitySet, UnshareFlags};

use crate::error::{ErrorContext, Result, failure, other};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Where the keeper looks for the few programs that it runs.
pub const PROGRAM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// With less memory than this available, nothing new is started.
const MIN_AVAILABLE_MEMORY: u64 = 256 * MIB;

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).step(format_args!("read {}", path.as_ref().display()))
}

/// Reads a file that holds one number.
pub fn read_number(path: impl AsRef<Path>) -> Result<u64> {
    let number = read(&path)?.trim().parse();
    number.map_err(|cause| other(format_args!("cannot read {}: {cause}", path.as_ref().display())))
}

/// The number after `name` in lines of names and numbers.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// Sets one of the kernel's control files, in a single write.
pub fn try_set(path: impl AsRef<Path>, value: impl Display) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all(value.to_string().as_bytes())
}

pub fn set(path: impl AsRef<Path>, value: impl Display) -> Result<()> {
    try_set(&path, &value).step(format_args!("write \"{value}\" to {}", path.as_ref().display()))
}

/// The names in a directory. Those that are not text are nobody's that the keeper looks for.
pub fn names(directory: impl AsRef<Path>) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| entry.map(|entry| entry.file_name().into_string().ok());
    fs::read_dir(directory)?.filter_map(|entry| name(entry).transpose()).collect()
}

/// Makes a directory, and those above it, unless it exists.
pub fn ensure_directory(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(mode).create(&path);
    made.step(format_args!("make the directory {}", path.as_ref().display()))
}

/// Opens a file that only root may read, making it if it is missing.
pub fn open_private(path: impl AsRef<Path>) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path);
    opened.step(format_args!("open {}", path.as_ref().display()))
}

/// The bytes that are free on the filesystem of `file`.
pub fn free_bytes(file: impl AsFd) -> Result<u64> {
    let space = rustix::fs::fstatvfs(file).step("measure the free space")?;
    Ok(space.f_bavail * space.f_frsize)
}

pub fn available_memory() -> Result<u64> {
    let kibibytes = field(&read("/proc/meminfo")?, "MemAvailable:");
    Ok(kibibytes.ok_or_else(|| other("/proc/meminfo lacks MemAvailable"))? * 1024)
}

pub fn ensure_memory() -> Result<()> {
    let available = available_memory()?;
    if available < MIN_AVAILABLE_MEMORY {
        let message = format_args!("the host has only {} MiB of memory available", available / MIB);
        return Err(failure(FailureKind::NoRoom, message));
    }
    Ok(())
}

/// Runs one of the host's programs to its end.
pub fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).env("PATH", PROGRAM_PATH).output();
    let output = output.step(format_args!("run {program}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(other(format_args!("{program} failed with {}: {}", output.status, complaint.trim())));
    }
    Ok(())
}

/// Enters a mount namespace whose mounts the host does not see, and which follows the host's own.
pub fn hide_mounts() -> Result<()> {
    unshare(UnshareFlags::NEWNS).step("make a mount namespace")?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .step("stop mounts from reaching the host")
}

/// Removes every capability but `kept` from the bounding set, also those newer than this code.
pub fn bound_capabilities(kept: CapabilitySet) -> Result<()> {
    let every = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in every.filter(|capability| !kept.contains(*capability)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // The kernel knows no more of them.
            Err(rustix::io::Errno::INVAL) => break,
            removed => removed.step("narrow the bounding set")?,
        }
    }
    Ok(())
}

/// Keeps only the capabilities in `kept`, and lets none be inherited.
pub fn keep_capabilities(kept: CapabilitySet) -> Result<()> {
    let inheritable = CapabilitySet::empty();
    let sets = rustix::thread::CapabilitySets { effective: kept, permitted: kept, inheritable };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// The numbers that a release begins with. Those that it lacks are zero.
pub fn kernel_version(release: &str) -> [u32; 3] {
    let numbered = release.split(|character: char| !character.is_ascii_digit() && character != '.').next();
    let mut numbers = numbered.unwrap_or_default().split('.').map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

pub fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .step("draw a random number")?;
    Ok(u64::from_ne_bytes(bytes))
}

pub fn open_null() -> Result<File> {
    File::options().read(true).write(true).open("/dev/null").step("open /dev/null")
}

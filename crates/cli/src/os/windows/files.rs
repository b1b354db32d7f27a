//! Names, modes and links, and the user's private cache.

use std::env;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use cap_std::fs::{Dir, File, OpenOptions};

use crate::os::windows_names::is_plain_name;
use crate::unix_path::UnixPath;

/// The variable that chooses the cache's place.
pub const CACHE_VARIABLE: &str = "LOCALAPPDATA";

/// How a script and a Linux program start.
const EXECUTABLE_STARTS: [&[u8]; 2] = [b"#!", b"\x7fELF"];
const ERROR_PRIVILEGE_NOT_HELD: i32 = 1314;

/// A guest's relative path as one here, unless Windows would refuse a name in it, or take one for more.
pub fn local_path(path: &UnixPath) -> Option<PathBuf> {
    let local = |component| {
        str::from_utf8(component).ok().filter(|text| matches!(*text, "." | "..") || is_plain_name(text))
    };
    path.components().map(local).collect()
}

/// The permissions that a file, folder or link gets in a sandbox. Windows has no mark for an executable, so
/// a file's first bytes decide.
pub fn guest_mode(path: &Path, metadata: &Metadata) -> io::Result<u32> {
    if !metadata.is_file() {
        return Ok(0o755);
    }
    let mut start = Vec::new();
    fs::File::open(path)?.take(4).read_to_end(&mut start)?;
    Ok(if EXECUTABLE_STARTS.iter().any(|known| start.starts_with(known)) { 0o755 } else { 0o644 })
}

/// It inherits its parent's permissions.
pub fn create_folder(parent: &Dir, name: &Path, _mode: u32) -> io::Result<()> {
    parent.create_dir(name)
}

/// Fails if the name is taken. It inherits its parent's permissions.
pub fn create_file(parent: &Dir, name: &Path, _mode: u32) -> io::Result<File> {
    parent.open_with(name, OpenOptions::new().write(true).create_new(true))
}

pub fn create_link(
    parent: &Dir,
    name: &Path,
    target: &Path,
    target_is_folder: impl FnOnce() -> bool,
) -> io::Result<()> {
    if target_is_folder() { parent.symlink_dir(target, name) } else { parent.symlink_file(target, name) }
}

/// Whether [`create_link`] failed because this user may make no links at all.
pub fn forbids_links(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_PRIVILEGE_NOT_HELD)
}

pub fn cache() -> anyhow::Result<PathBuf> {
    let chosen = env::var_os(CACHE_VARIABLE).map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(r"AppData\Local"))).context("set LOCALAPPDATA")
}

/// Makes a directory in the cache, with its parents. It inherits the permissions of the user's profile.
pub fn create_private(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)
}

/// The absolute path of a directory in the cache. A canonical one would start with `\\?\`, which Node refuses.
pub fn resolve_private(directory: &Path) -> anyhow::Result<PathBuf> {
    Ok(std::path::absolute(directory)?)
}

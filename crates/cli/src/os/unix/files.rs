//! Names, modes and links, and the user's private cache.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, File, OpenOptions, OpenOptionsExt};
use rustix::process::{getegid, geteuid};

use crate::unix_path::UnixPath;

/// The variable that chooses the cache's place.
pub const CACHE_VARIABLE: &str = "XDG_CACHE_HOME";
const DEFAULT_CACHE: &str = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };

const STICKY: u32 = 0o1000;
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;

/// A guest's relative path as one here, unless this system cannot have it. macOS takes only UTF-8.
pub fn local_path(path: &UnixPath) -> Option<PathBuf> {
    let is_possible = !cfg!(target_os = "macos") || path.to_str().is_some();
    is_possible.then(|| OsStr::from_bytes(path.as_bytes()).into())
}

/// The permissions that a file, folder or link gets in a sandbox.
pub fn guest_mode(_: &Path, metadata: &Metadata) -> io::Result<u32> {
    Ok(metadata.mode() & 0o777)
}

pub fn create_folder(parent: &Dir, name: &Path, mode: u32) -> io::Result<()> {
    parent.create_dir_with(name, DirBuilder::new().mode(mode))
}

/// Fails if the name is taken.
pub fn create_file(parent: &Dir, name: &Path, mode: u32) -> io::Result<File> {
    parent.open_with(name, OpenOptions::new().write(true).create_new(true).mode(mode))
}

/// The last argument says whether the target is a folder, which only Windows asks.
pub fn create_link(parent: &Dir, name: &Path, target: &Path, _: impl FnOnce() -> bool) -> io::Result<()> {
    parent.symlink(target, name)
}

/// Whether [`create_link`] failed because this user may make no links at all.
pub fn forbids_links(_: &io::Error) -> bool {
    false
}

pub fn cache() -> anyhow::Result<PathBuf> {
    let chosen = env::var_os(CACHE_VARIABLE).map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(DEFAULT_CACHE))).context("set HOME or XDG_CACHE_HOME")
}

/// Makes a directory in the cache, with its parents.
pub fn create_private(directory: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// The absolute path of a directory in the cache, if no other user can change what is there.
pub fn resolve_private(directory: &Path) -> anyhow::Result<PathBuf> {
    let directory = directory.canonicalize()?;
    directory.ancestors().try_for_each(ensure_irreplaceable)?;
    let metadata = directory.metadata()?;
    ensure!(metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o077 == 0, "it is not private");
    Ok(directory)
}

fn ensure_irreplaceable(directory: &Path) -> anyhow::Result<()> {
    let metadata = directory.symlink_metadata()?;
    let (user, shown) = (geteuid().as_raw(), directory.display());
    ensure!([0, user].contains(&metadata.uid()), "{shown} belongs to another user");
    // Distributions that give each user a group of the same number also make directories writable by it.
    let own_group = metadata.gid() == user && getegid().as_raw() == user;
    let others = if own_group { OTHERS_WRITE } else { OTHERS_WRITE | GROUP_WRITES };
    let mode = metadata.mode();
    ensure!(mode & STICKY != 0 || mode & others == 0, "other users can write to {shown}");
    Ok(())
}

//! Puts files and links in place so that a failure midway leaves what was there before.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::refusal::{Result, cannot_file};

/// A new file up to this size is written under its own name, which saves a rename for most of a source tree.
const SMALL_FILE_BYTES: u64 = 64 * 1024;
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Opens a regular file, and refuses anything else without waiting on it.
pub fn open_regular(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::other("Not a regular file")),
    }
}

/// Makes `path`, or the target of a link there, a file of `size` bytes that `fill` writes.
pub fn file(path: &Path, size: u64, mode: u32, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = cannot_file("write", path);
    let mode = Permissions::from_mode(mode);
    if size <= SMALL_FILE_BYTES
        && let Ok((mut file, draft)) = Draft::file(path.to_owned())
    {
        fill(&mut file)?;
        return file.set_permissions(mode).map(|()| draft.keep()).map_err(failed);
    }

    let target = follow_links(path).map_err(&failed)?;
    // A file may be writable although its directory is not, or is sticky. Its mode is then not ours to set.
    let overwrite = |denied: io::Error| match denied.kind() {
        ErrorKind::PermissionDenied if target.exists() => {
            open_regular(&target, OFlags::WRONLY | OFlags::TRUNC)
        }
        _ => Err(denied),
    };
    let (mut file, draft) = match Draft::file(beside(&target)) {
        Ok(drafted) => drafted,
        Err(error) => {
            let mut file = overwrite(error).map_err(failed)?;
            fill(&mut file)?;
            let _ = file.set_permissions(mode);
            return Ok(());
        }
    };
    fill(&mut file)?;
    file.set_permissions(mode).map_err(&failed)?;
    let installed = fs::rename(&draft.0, &target).or_else(|error| {
        let mut existing = overwrite(error)?;
        file.rewind()?;
        io::copy(&mut file, &mut existing).map(drop)
    });
    installed.map_err(failed)
}

/// Makes `path` the link that `create` makes, in place of anything there but a directory.
pub fn link(path: &Path, create: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
    let replace = || {
        let name = beside(path);
        create(&name)?;
        fs::rename(&Draft(name).0, path)
    };
    match create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => replace(),
        result => result,
    }
    .map_err(cannot_file("create the link", path))
}

/// Unlike `canonicalize`, this also finds where a dangling link leads.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}

fn beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(".forkyard-{:016x}", RandomState::new().hash_one(())))
}

/// A name that we made, and remove again unless told to keep it.
struct Draft(PathBuf);

impl Draft {
    fn file(path: PathBuf) -> io::Result<(File, Self)> {
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        Ok((file, Self(path)))
    }

    fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.0.as_os_str().is_empty() {
            // After a rename it is usually gone already.
            let _ = fs::remove_file(&self.0);
        }
    }
}

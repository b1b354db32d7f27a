//! The only way in which PID 1 itself touches the guest's files.
//!
//! The guest decides what every path means. Resolution here never leaves the root's own mount, so a link
//! cannot turn a read or a write onto `/proc/self`, and nothing here waits for a FIFO or a lease.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, RenameFlags, ResolveFlags, Uid};
use rustix::io::Errno;

/// The largest user database, hosts file or certificate bundle that is read.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;
/// Resolving `..` within a root fails if anything on the host is renamed meanwhile.
const RESOLVE_ATTEMPTS: usize = 32;
const TEMPORARY_NAME: &str = ".forkyard-new";

pub struct GuestRoot(OwnedFd);

impl GuestRoot {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn open(&self, path: &Path, flags: OFlags) -> std::result::Result<OwnedFd, Errno> {
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV | ResolveFlags::NO_MAGICLINKS;
        let opened = (0..RESOLVE_ATTEMPTS)
            .map(|_| rustix::fs::openat2(&self.0, path, flags, Mode::empty(), resolve))
            .find(|result| !matches!(result, Err(Errno::AGAIN)));
        match opened.unwrap_or(Err(Errno::AGAIN)) {
            Err(Errno::NOSYS) => self.open_and_check(path, flags),
            opened => opened,
        }
    }

    /// gVisor has no `openat2`, so there a path is judged by where it ends.
    fn open_and_check(&self, path: &Path, flags: OFlags) -> std::result::Result<OwnedFd, Errno> {
        let beneath = Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
        let file = rustix::fs::openat(&self.0, beneath, flags, Mode::empty())?;
        let same_mount = rustix::fs::fstat(&file)?.st_dev == rustix::fs::fstat(&self.0)?.st_dev;
        if same_mount { Ok(file) } else { Err(Errno::XDEV) }
    }

    pub fn directory(&self, path: &Path) -> std::result::Result<OwnedFd, Errno> {
        self.open(path, OFlags::DIRECTORY)
    }

    /// Opens a regular file for reading.
    pub fn file(&self, path: &Path) -> io::Result<File> {
        let file = File::from(self.open(path, OFlags::RDONLY)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("Not a regular file")) }
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.file(path)?;
        let size = file.metadata()?.len();
        if size > MAX_FILE_BYTES {
            return Err(Errno::FBIG.into());
        }
        let mut bytes = Vec::with_capacity(usize::try_from(size).unwrap_or_default());
        file.take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Opens the directory at an absolute path. Any that have to be made on the way are given to `owner`.
    pub fn make_directories(&self, path: &Path, owner: Option<(Uid, Gid)>) -> io::Result<OwnedFd> {
        match self.directory(path) {
            Err(Errno::NOENT) => {}
            result => return Ok(result?),
        }
        let (parent, name) = split(path)?;
        rustix::fs::mkdirat(self.make_directories(parent, owner)?, name, Mode::from(0o755))?;
        let directory = self.directory(path)?;
        if let Some((uid, gid)) = owner {
            rustix::fs::fchown(&directory, Some(uid), Some(gid))?;
        }
        Ok(directory)
    }

    /// Puts a new file at an absolute path in one step, or leaves the path as it was.
    pub fn replace_file(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.replace(path, |directory, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            fill(&mut rustix::fs::openat(directory, name, flags, Mode::from(0o644))?.into())
        })
    }

    /// Has `create` make something under a temporary name, and moves that to an absolute path.
    /// A directory in the way may hold the owner's files, so it is kept, as `NAME.displaced`.
    pub fn replace(
        &self,
        path: &Path,
        create: impl FnOnce(&OwnedFd, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let directory = self.make_directories(parent, None)?;
        let discard = || rustix::fs::unlinkat(&directory, TEMPORARY_NAME, AtFlags::empty());
        let install = || rustix::fs::renameat(&directory, TEMPORARY_NAME, &directory, name);
        // A boot that was cut short may have left one.
        let _ = discard();
        let result = create(&directory, TEMPORARY_NAME).and_then(|()| match install() {
            Err(Errno::ISDIR) => {
                let aside = Path::new(name).with_added_extension("displaced");
                rustix::fs::renameat_with(&directory, name, &directory, aside, RenameFlags::NOREPLACE)?;
                Ok(install()?)
            }
            result => Ok(result?),
        });
        if result.is_err() {
            let _ = discard();
        }
        result
    }
}

fn split(path: &Path) -> std::result::Result<(&Path, &OsStr), Errno> {
    path.parent().zip(path.file_name()).ok_or(Errno::INVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_own_environment_cannot_be_reached() {
        let error = GuestRoot::at(Path::new("/")).unwrap().read(Path::new("/proc/self/environ")).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::CrossesDevices);
    }
}

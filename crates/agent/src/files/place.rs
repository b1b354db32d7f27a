//! Puts files and links in place so that a failure midway leaves what was there before.
//!
//! A power cut is such a failure too. A filesystem may write a name to the disk long before the bytes that go
//! with it, so a file takes its name only once it has been synced. Files are synced in batches, and until then
//! have no name at all where the filesystem allows that, so that nothing is left of them if the worker is killed.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::refusal::{Result, cannot_file};

/// Each file of a batch stays open, within the usual limit of 1,024 descriptors.
const BATCH_FILES: usize = 900;
/// Until a batch is published, the files that it replaces take room too.
const BATCH_BYTES: u64 = 16 * 1024 * 1024;
/// More files than this are synced sooner together, although that waits for other sandboxes' writes.
const MOST_SYNCED_SINGLY: usize = 32;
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

/// Files that are whole, and have yet to take their names.
#[derive(Default)]
pub struct Batch {
    staged: Vec<Staged>,
    bytes: u64,
}

struct Staged {
    file: File,
    /// Absent while it has no name.
    draft: Option<Draft>,
    target: PathBuf,
    /// As the caller named it.
    path: PathBuf,
}

impl Batch {
    /// Makes `path`, or the target of a link there, a file of `size` bytes that `fill` writes.
    pub fn file(
        &mut self,
        path: &Path,
        size: u64,
        mode: u32,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        if self.staged.len() == BATCH_FILES || self.bytes.saturating_add(size) > BATCH_BYTES {
            self.publish()?;
        }
        let (failed, mode) = (cannot_file("write", path), Permissions::from_mode(mode));
        let target = follow_links(path).map_err(&failed)?;
        match stage(&target) {
            Ok((mut file, draft)) => {
                fill(&mut file)?;
                file.set_permissions(mode).map_err(failed)?;
                self.bytes += size;
                self.staged.push(Staged { file, draft, target, path: path.to_owned() });
                Ok(())
            }
            Err(error) => {
                let mut file = overwrite(&target, error).map_err(&failed)?;
                fill(&mut file)?;
                // Its mode may not be ours to set.
                let _ = file.set_permissions(mode);
                file.sync_all().map_err(failed)
            }
        }
    }

    /// Makes `path` the link that `create` makes, in place of anything there but a directory.
    pub fn link(&mut self, path: &Path, create: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
        if self.staged.iter().any(|staged| staged.target.as_os_str() == path.as_os_str()) || path.is_symlink()
        {
            self.publish()?;
        }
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

    /// Gives the files their names. Both are on the disk when this returns.
    pub fn publish(&mut self) -> Result<()> {
        let mut staged = std::mem::take(self).staged;
        sync(&staged)?;
        staged
            .iter_mut()
            .try_for_each(|staged| staged.install().map_err(cannot_file("write", &staged.path)))?;
        sync(&staged)
    }
}

impl Staged {
    fn install(&mut self) -> io::Result<()> {
        let mut draft = match self.draft.take() {
            Some(draft) => draft,
            None => match link_to(&self.file, &self.target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let name = beside(&self.target);
                    link_to(&self.file, &name).map(|()| Draft(name))?
                }
                linked => return linked,
            },
        };
        let Err(error) = fs::rename(&draft.0, &self.target) else {
            draft.0.clear();
            return Ok(());
        };
        let mut existing = overwrite(&self.target, error)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut existing).and_then(|_| existing.sync_all())
    }
}

/// Makes a file in `target`'s directory. gVisor, and an overlay before Linux 6.10, have only named ones.
fn stage(target: &Path) -> io::Result<(File, Option<Draft>)> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    match rustix::fs::open(target.with_file_name("."), flags, Mode::RUSR | Mode::WUSR) {
        Err(Errno::OPNOTSUPP) => Draft::file(beside(target)).map(|(file, draft)| (file, Some(draft))),
        nameless => Ok((nameless?.into(), None)),
    }
}

fn link_to(file: &File, name: &Path) -> io::Result<()> {
    let open_file = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, open_file, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

fn sync(staged: &[Staged]) -> Result<()> {
    let mut synced_devices = Vec::new();
    let mut sync = |file: &File| -> io::Result<()> {
        if staged.len() <= MOST_SYNCED_SINGLY {
            return file.sync_all();
        }
        let device = file.metadata()?.dev();
        if !synced_devices.contains(&device) {
            synced_devices.push(device);
            rustix::fs::syncfs(file)?;
        }
        Ok(())
    };
    staged.iter().try_for_each(|staged| sync(&staged.file).map_err(cannot_file("write", &staged.path)))
}

/// A file may be writable although its directory is not, or is sticky.
fn overwrite(target: &Path, denied: io::Error) -> io::Result<File> {
    match denied.kind() {
        ErrorKind::PermissionDenied if target.exists() => {
            open_regular(target, OFlags::WRONLY | OFlags::TRUNC)
        }
        _ => Err(denied),
    }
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

/// A name that we made, and remove again unless it has been cleared.
struct Draft(PathBuf);

impl Draft {
    fn file(path: PathBuf) -> io::Result<(File, Self)> {
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        Ok((file, Self(path)))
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

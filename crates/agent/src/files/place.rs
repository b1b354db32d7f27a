//! Puts files and links in place so that a failure midway leaves what was there before.
//!
//! A power cut is such a failure too. A filesystem may write a name to the disk long before the bytes that go
//! with it, so a file is [staged](super::staging) and synced first. Files are synced in batches.
//!
//! A new file then takes its name. One that exists takes the staged bytes, so that it stays the same file
//! for its watchers, its other names and those who have it open. No filesystem does that in one step, so it is
//! done only where it takes an instant. Otherwise the name passes to the new file.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::staging::{Area, StagedFile, Staging};
use crate::refusal::{Result, cannot_file};

/// Each file of a batch stays open, within the usual limit of 1,024 descriptors.
const BATCH_FILES: usize = 900;
/// Until a batch is published, the files that it replaces take room too.
const BATCH_BYTES: u64 = 16 * 1024 * 1024;
/// More files than this are synced sooner together, although that waits for other sandboxes' writes.
const MOST_SYNCED_SINGLY: usize = 32;
/// A larger file is rewritten only by a clone.
const MOST_COPIED: u64 = 4 * 1024 * 1024;
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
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

/// Files that are whole, and have yet to be put in place.
#[derive(Default)]
pub struct FileBatch {
    staging: Staging,
    staged: Vec<Staged>,
    bytes: u64,
}

struct Staged {
    draft: StagedFile,
    target: PathBuf,
    /// As the caller named it.
    path: PathBuf,
}

impl FileBatch {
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
        match self.staging.draft_for(&target) {
            Ok(mut draft) => {
                fill(&mut draft.file)?;
                draft.file.set_permissions(mode).map_err(failed)?;
                self.bytes += size;
                self.staged.push(Staged { draft, target, path: path.to_owned() });
                Ok(())
            }
            // A file may be writable although no directory is.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && target.exists() => {
                let mut file = open_regular(&target, OFlags::WRONLY | OFlags::TRUNC).map_err(&failed)?;
                fill(&mut file)?;
                // Its mode may not be ours to set.
                let _ = file.set_permissions(mode);
                file.sync_all().map_err(failed)
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Makes `path` the link that `create` makes, in place of anything there but a directory.
    pub fn link(&mut self, path: &Path, create: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
        if self.staged.iter().any(|staged| staged.target.as_os_str() == path.as_os_str()) || path.is_symlink()
        {
            self.publish()?;
        }
        let replace =
            |area: Rc<Area>| area.name(&create).and_then(|(name, ())| fs::rename(name.path(), path));
        match create(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                replace(self.staging.area_for(path)).or_else(|_| replace(Area::beside(path)))
            }
            result => result,
        }
        .map_err(cannot_file("create the link", path))
    }

    /// Puts the files in place. They are on the disk when this returns.
    pub fn publish(&mut self) -> Result<()> {
        let mut staged = std::mem::take(&mut self.staged);
        self.bytes = 0;
        sync(&staged)?;
        staged
            .iter_mut()
            .try_for_each(|staged| staged.install().map_err(cannot_file("write", &staged.path)))?;
        sync(&staged)
    }
}

impl Staged {
    /// Afterwards the draft's file is the one that is in place.
    fn install(&mut self) -> io::Result<()> {
        match self.install_draft() {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                self.draft = self.draft.copy_beside(&self.target)?;
                self.install_draft()
            }
            outcome => outcome,
        }
    }

    fn install_draft(&mut self) -> io::Result<()> {
        match self.draft.link_to(&self.target) {
            Ok(()) => {
                announce(&self.target);
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        let Some(mut existing) = open_to_rewrite(&self.target) else {
            return self.draft.rename_to(&self.target);
        };
        let old = existing.metadata()?;
        match self.rewrite(&mut existing, &old) {
            Ok(true) => self.draft.file = existing,
            Ok(false) => self.draft.rename_to(&self.target)?,
            // There may be no room for a second copy of the bytes. A rename mends this name, but no other.
            Err(error) => {
                self.draft.rename_to(&self.target)?;
                return if old.nlink() > 1 { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }

    /// Gives false, and changes nothing, if it would take more than an instant.
    fn rewrite(&mut self, existing: &mut File, old: &Metadata) -> io::Result<bool> {
        let new = self.draft.file.metadata()?;
        // A clone takes no time and no room. Not every engine has them.
        match rustix::fs::ioctl_ficlone(&*existing, &self.draft.file) {
            Ok(()) => {}
            // A part of a block can be cloned only to the end of a file.
            Err(Errno::INVAL) if old.len() > new.len() => {
                existing.set_len(new.len())?;
                rustix::fs::ioctl_ficlone(&*existing, &self.draft.file)?;
            }
            Err(_) if new.len() > MOST_COPIED => return Ok(false),
            Err(_) => {
                self.draft.file.rewind()?;
                io::copy(&mut self.draft.file, existing)?;
                existing.set_len(new.len())?;
                existing.sync_data()?;
            }
        }
        if existing.metadata()?.len() > new.len() {
            existing.set_len(new.len())?;
        }
        // These are only its owner's to set.
        if old.mode() != new.mode() || new.mode() & 0o6000 != 0 {
            let _ = existing.set_permissions(new.permissions());
        }
        let _ = existing.set_modified(new.modified()?);
        Ok(true)
    }
}

/// A program or a library is left out, since a change would crash whoever runs it.
fn open_to_rewrite(path: &Path) -> Option<File> {
    let (file, mut magic) = (open_regular(path, OFlags::RDWR).ok()?, [0; ELF_MAGIC.len()]);
    file.read_at(&mut magic, 0).ok()?;
    (magic != ELF_MAGIC).then_some(file)
}

/// A link is reported to watchers only as a new name. This has them told that the file was written, too.
fn announce(path: &Path) {
    let _ =
        open_regular(path, OFlags::WRONLY).and_then(|file| file.set_modified(file.metadata()?.modified()?));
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
    staged.iter().try_for_each(|staged| sync(&staged.draft.file).map_err(cannot_file("write", &staged.path)))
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

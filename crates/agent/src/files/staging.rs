//! Where an uploaded file is written before it is put in place.
//!
//! Watchers of a directory hear of every file that is made in it, even one without a name. So a draft is made in
//! a temporary directory of the same filesystem. It has no name where the filesystem allows that, so that nothing
//! is left of it if the worker is killed. Any name that it needs is in a directory that is closed to other users.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

const TEMPORARY_DIRECTORIES: [&str; 2] = ["/var/tmp", "/tmp"];
const SETGID: u32 = 0o2000;

#[derive(Default)]
pub struct Staging {
    /// The directory of the last target, and where its drafts go.
    last: Option<(PathBuf, Rc<Area>)>,
    /// Those that serve many directories.
    shared: HashMap<PathBuf, Rc<Area>>,
}

/// A directory for drafts.
pub struct Area {
    directory: PathBuf,
    /// Made within it for the first name, and removed with the last.
    closed: OnceCell<PathBuf>,
}

pub struct StagedFile {
    pub file: File,
    area: Rc<Area>,
    name: Option<TemporaryName>,
}

/// A name that we made, and remove again.
pub struct TemporaryName {
    path: PathBuf,
    _area: Rc<Area>,
}

impl Staging {
    pub fn draft_for(&mut self, target: &Path) -> io::Result<StagedFile> {
        StagedFile::within(self.area_for(target))
    }

    pub fn area_for(&mut self, target: &Path) -> Rc<Area> {
        let parent = target.with_file_name(".");
        let area = match self.last.take() {
            Some((last, area)) if last == parent => area,
            _ => match elsewhere(&parent) {
                Some(directory) => {
                    Rc::clone(self.shared.entry(directory).or_insert_with_key(|it| Area::at(it)))
                }
                None => Area::at(&parent),
            },
        };
        self.last = Some((parent, Rc::clone(&area)));
        area
    }
}

impl Area {
    pub fn beside(path: &Path) -> Rc<Self> {
        Self::at(&path.with_file_name("."))
    }

    fn at(directory: &Path) -> Rc<Self> {
        Rc::new(Self { directory: directory.to_owned(), closed: OnceCell::new() })
    }

    /// Has `create` make something under a new name.
    pub fn name<T>(
        self: &Rc<Self>,
        create: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<(TemporaryName, T)> {
        let random = || format!(".forkyard-{:016x}", RandomState::new().hash_one(()));
        let closed = match self.closed.get() {
            Some(closed) => closed,
            None => {
                let closed = self.directory.join(random());
                DirBuilder::new().mode(0o700).create(&closed)?;
                self.closed.get_or_init(|| closed)
            }
        };
        let path = closed.join(random());
        create(&path).map(|created| (TemporaryName { path, _area: Rc::clone(self) }, created))
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        let _ = self.closed.get().map(fs::remove_dir);
    }
}

/// Another directory of the same filesystem, in which a new file gets the same group and rights. On a drive that
/// is its top.
fn elsewhere(parent: &Path) -> Option<PathBuf> {
    let device = fs::metadata(parent).ok().filter(|status| !has_inherited_rights(parent, status))?.dev();
    let status = |directory: &Path| fs::metadata(directory).ok().filter(|status| status.dev() == device);
    let is_fit = |directory: &&Path| {
        status(directory).is_some_and(|status| !has_inherited_rights(directory, &status))
            && rustix::fs::access(*directory, Access::WRITE_OK).is_ok()
    };
    let top = || parent.ancestors().take_while(|directory| status(directory).is_some()).last().filter(is_fit);
    TEMPORARY_DIRECTORIES.iter().map(Path::new).find(is_fit).or_else(top).map(Path::to_owned)
}

/// Whether a directory gives new files its group, or an access control list.
fn has_inherited_rights(directory: &Path, status: &fs::Metadata) -> bool {
    status.mode() & SETGID != 0
        || rustix::fs::getxattr(directory, "system.posix_acl_default", &mut [0_u8; 0])
            .is_ok_and(|size| size > 0)
}

impl StagedFile {
    /// gVisor, and an overlay before Linux 6.10, have only named files.
    fn within(area: Rc<Area>) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (name, file) = match rustix::fs::open(&area.directory, flags, Mode::RUSR | Mode::WUSR) {
            Err(Errno::OPNOTSUPP) => {
                let create = |path: &Path| {
                    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
                };
                area.name(create).map(|(name, file)| (Some(name), file))?
            }
            nameless => (None, nameless?.into()),
        };
        Ok(Self { file, area, name })
    }

    /// A synced copy in `path`'s own directory, for when that is on another mount of the same filesystem.
    pub fn copy_beside(&mut self, path: &Path) -> io::Result<Self> {
        let (mut copy, status) = (Self::within(Area::beside(path))?, self.file.metadata()?);
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy.file)?;
        copy.file.set_permissions(status.permissions())?;
        copy.file.set_modified(status.modified()?)?;
        copy.file.sync_all().map(|()| copy)
    }

    /// Fails if `path` exists.
    pub fn link_to(&self, path: &Path) -> io::Result<()> {
        match &self.name {
            Some(name) => fs::hard_link(name.path(), path),
            None => {
                let open_file = format!("/proc/self/fd/{}", self.file.as_raw_fd());
                Ok(rustix::fs::linkat(CWD, open_file, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
            }
        }
    }

    /// Replaces whatever is at `path`, but a directory.
    pub fn rename_to(&mut self, path: &Path) -> io::Result<()> {
        let name = match self.name.take() {
            Some(name) => name,
            None => self.area.name(|name| self.link_to(name))?.0,
        };
        fs::rename(name.path(), path)
    }
}

impl TemporaryName {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        // After a rename it is usually gone already.
        let _ = fs::remove_file(&self.path);
    }
}

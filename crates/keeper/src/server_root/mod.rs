//! The server's root: a small filesystem in memory that has what the server reads, and nothing else.
//!
//! It belongs to root, so the server can change nothing in it but its own directory. The host's files
//! are copies, since a mount of one would not follow it when it is replaced; the [`Mirror`] renews those
//! that change while a server runs.

mod mirror;

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Uid};
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags};

pub use self::mirror::Mirror;
use crate::claim::RUN_DIRECTORY;
use crate::error::{ErrorContext, Result, Unless};
use crate::ids::SERVER_ID;
use crate::mounts::{self, INERT, NO_PROGRAMS, READ_ONLY};
use crate::{data_dir, host};

/// What it sees of the kernel. SQLite opens the two devices.
const KERNEL_FILES: [&str; 3] = ["/dev/null", "/dev/urandom", "/proc/self"];

/// Where distributions keep the CAs that they trust.
const CA_BUNDLES: [&str; 5] = [
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const CA_DIRECTORIES: [&str; 2] = ["/etc/pki/tls/certs", "/etc/ssl/certs"];

/// The C library has these two sources built in. It could load no other.
const NAME_SOURCES: &str = "hosts: files dns\n";

/// The filesystem, which is attached nowhere until the server enters it.
#[derive(Debug)]
pub struct ServerRoot(OwnedFd);

impl AsFd for ServerRoot {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for ServerRoot {
    fn from(mount: OwnedFd) -> Self {
        Self(mount)
    }
}

impl ServerRoot {
    pub(crate) fn create() -> Result<Self> {
        mounts::create("tmpfs", &["mode=755"], INERT).map(Self)
    }

    /// Makes it the caller's root, and returns the path of `DIR/server` in it.
    pub(crate) fn enter(self, data_dir: &Path, socket_directories: &[PathBuf]) -> Result<PathBuf> {
        self.write(Path::new("/etc/nsswitch.conf"), NAME_SOURCES.as_bytes())
            .step("write the server's nsswitch.conf")?;
        for file in certificate_files() {
            File::open(&file)
                .and_then(|source| self.write(&file, source))
                .step(format_args!("give the server {}", file.display()))?;
        }

        host::hide_mounts()?;
        // It is the same for every server, each of which mounts on it in a namespace of its own.
        let home = Path::new(RUN_DIRECTORY).join("server");
        host::ensure_directory(&home, 0o755)?;
        let directory = open_home(data_dir)?;
        mounts::attach(&self.0, CWD, &home.to_string_lossy())?;
        self.bind(directory, &home, INERT)?;
        for path in KERNEL_FILES.iter().map(Path::new).chain(socket_directories.iter().map(PathBuf::as_path))
        {
            let source = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            self.bind(source.step(format_args!("open {}", path.display()))?, path, NO_PROGRAMS | READ_ONLY)?;
        }
        mounts::enter_root(self.0)?;
        Ok(home)
    }

    fn bind(&self, source: OwnedFd, path: &Path, attributes: MountAttrFlags) -> Result<()> {
        let step = format_args!("show {} to the server", path.display());
        let source = File::from(source);
        let point = if source.metadata().step(step)?.is_dir() {
            self.make_directories(path)
        } else {
            self.write(path, io::empty())
        };
        let flags =
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        let mount = rustix::mount::open_tree(&source, "", flags).step(step)?;
        mounts::restrict(&mount, attributes)?;
        rustix::mount::move_mount(
            &mount,
            "",
            &self.0,
            point.step(step)?,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )
        .step(step)
    }

    /// Replaces a file whole, and returns its place.
    fn write(&self, path: &Path, mut content: impl Read) -> io::Result<PathBuf> {
        let place = self.place_of(path)?;
        // The keeper and the server may both be writing.
        let draft = format!(".draft-{}", std::process::id());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&self.0, &draft, flags, Mode::empty())?);
        io::copy(&mut content, &mut file)?;
        rustix::fs::fchmod(file, Mode::from_raw_mode(0o444))?;
        rustix::fs::renameat(&self.0, draft, &self.0, &place)?;
        Ok(place)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        rustix::fs::unlinkat(&self.0, self.place_of(path)?, AtFlags::empty())
            .unless(ErrorKind::NotFound)
            .map(drop)
    }

    fn place_of(&self, file: &Path) -> io::Result<PathBuf> {
        let (directory, name) = file.parent().zip(file.file_name()).ok_or(ErrorKind::IsADirectory)?;
        Ok(self.make_directories(directory)?.join(name))
    }

    /// Makes each directory that the server passes on its way to `path`. Returns where that leads, relative
    /// to this root and never above it.
    fn make_directories(&self, path: &Path) -> io::Result<PathBuf> {
        let mut place = PathBuf::new();
        for component in path.components() {
            if let Component::Normal(name) = component {
                place.push(name);
                let mode = Mode::from_raw_mode(0o755);
                if rustix::fs::mkdirat(&self.0, &place, mode).unless(ErrorKind::AlreadyExists)?.is_some() {
                    // Whatever the umask.
                    rustix::fs::chmodat(&self.0, &place, mode, AtFlags::empty())?;
                }
            } else if component == Component::ParentDir {
                place.pop();
            }
        }
        Ok(place)
    }
}

/// The server may not pass through `DIR`, so its directory is shown to it somewhere else.
fn open_home(data_dir: &Path) -> Result<OwnedFd> {
    let directory = data_dir::subdirectory(&data_dir::open(data_dir)?, "server")?;
    rustix::fs::fchown(directory.as_fd(), Some(Uid::from_raw(SERVER_ID)), Some(Gid::from_raw(SERVER_ID)))
        .and_then(|()| rustix::fs::fchmod(&directory, Mode::RWXU))
        .step("give the server its directory")?;
    Ok(directory)
}

/// The files in which rustls looks for the host's CAs. Private keys are often kept beside them, so these
/// are only the files that anyone may read.
fn certificate_files() -> Vec<PathBuf> {
    let (file, directories) = (env::var_os("SSL_CERT_FILE"), env::var_os("SSL_CERT_DIR"));
    let bundles = CA_BUNDLES.map(PathBuf::from).into_iter().chain(file.map(PathBuf::from));
    let directories =
        CA_DIRECTORIES.map(PathBuf::from).into_iter().chain(directories.iter().flat_map(env::split_paths));
    let entries = directories.filter_map(|directory| fs::read_dir(directory).ok()).flatten().flatten();
    let is_public =
        |path: &Path| fs::metadata(path).is_ok_and(|found| found.is_file() && found.mode() & 0o004 != 0);
    bundles
        .chain(entries.map(|entry| entry.path()))
        .filter(|path| path.is_absolute() && is_public(path))
        .collect()
}

//! Moving between network namespaces, and setting their sysctls.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::IoContext;

/// The calling thread's network namespace.
pub const CURRENT: &str = "/proc/thread-self/ns/net";

/// A network namespace, kept alive.
#[derive(Debug)]
pub struct Namespace(File);

impl Namespace {
    pub fn current() -> io::Result<Self> {
        File::open(CURRENT).map(Self).step("open the current network namespace")
    }

    /// The namespace that is mounted on `pin`. After a reboot only the bare file is left.
    pub fn pinned_at(pin: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(pin) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.step(format_args!("open {}", pin.display()))?,
        };
        let filesystem = rustix::fs::fstatfs(&file).step(format_args!("examine {}", pin.display()))?;
        Ok((filesystem.f_type == libc::NSFS_MAGIC).then_some(Self(file)))
    }

    pub fn enter(&self) -> io::Result<()> {
        enter(self.0.as_fd())
    }
}

pub fn enter(namespace: BorrowedFd<'_>) -> io::Result<()> {
    rustix::thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))
        .step("enter a network namespace")
}

/// Runs `work`, which may change network namespace, and then returns to this one.
pub fn with_restore<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let home = Namespace::current()?;
    let outcome = work();
    home.enter()?;
    outcome
}

pub fn enter_new() -> io::Result<()> {
    forkyard_linux::process::unshare(UnshareFlags::NEWNET).step("create a network namespace")
}

/// Sets these sysctls, named from `/proc/sys/net`, in the caller's namespace.
/// No link that it gets afterwards will speak IPv6.
pub fn configure(sysctls: &[(&str, &str)]) -> io::Result<()> {
    let procfs = fresh_procfs().step("mount a procfs")?;
    for (name, value) in sysctls {
        set_sysctl(&procfs, name, value)?;
    }
    match set_sysctl(&procfs, "ipv6/conf/default/disable_ipv6", "1") {
        // This kernel has no IPv6 to turn off.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// A procfs caches each namespace's sysctls under the same names, so lookups in a shared one slow
/// down as sandboxes accumulate.
fn fresh_procfs() -> rustix::io::Result<OwnedFd> {
    let context = rustix::mount::fsopen("proc", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}

fn set_sysctl(procfs: &OwnedFd, name: &str, value: &str) -> io::Result<()> {
    rustix::fs::openat(procfs, format!("sys/net/{name}"), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
        .and_then(|file| rustix::io::write(file, value.as_bytes()))
        .map(drop)
        .step(format_args!("set the sysctl net/{name}"))
}

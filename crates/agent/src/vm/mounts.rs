//! The guest's root, and its `/proc`, `/sys` and `/dev`.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};

use forkyard_linux::IoContext;
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::vm::ROOT_TAG;
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;

use super::CGROUPS;

const NEW_ROOT: &str = "/root";
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Opening one of these loads its driver. Each has a mode and a minor number.
const DORMANT_DEVICES: [(&str, u32, u32); 2] =
    [("/dev/net/tun", 0o666, 200), ("/dev/loop-control", 0o600, 237)];
const MISCELLANEOUS_MAJOR: u32 = 10;

/// Gives `modprobe` its list of what is loaded.
pub fn prepare_initramfs() -> io::Result<()> {
    mount("proc", "/proc", INERT, "")
}

pub fn enter_root(limits: Limits) -> io::Result<()> {
    forkyard_linux::process::unshare(UnshareFlags::NEWNS).step("make a mount namespace")?;
    rustix::mount::mount(ROOT_TAG, NEW_ROOT, "virtiofs", MountFlags::NOATIME, None).step("mount the root")?;
    // An initramfs cannot be pivoted away from, only covered.
    rustix::process::chdir(NEW_ROOT)
        .and_then(|()| rustix::mount::mount_move(".", "/"))
        .and_then(|()| rustix::process::chroot("."))
        .step("enter the root")?;

    mount("proc", "/proc", INERT, "")?;
    mount("sysfs", "/sys", INERT, "")?;
    mount("cgroup2", CGROUPS, INERT, "")?;
    mount("devtmpfs", "/dev", MountFlags::NOSUID, "")?;
    populate_dev(limits).step("populate /dev")
}

/// Does what udev and systemd would.
fn populate_dev(limits: Limits) -> io::Result<()> {
    ["/dev/net", "/dev/pts", "/dev/shm"].iter().try_for_each(fs::create_dir_all)?;
    mount("devpts", "/dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, "ptmxmode=666,mode=620,gid=5")?;
    let shared_memory = format!("mode=1777,size={}", limits.memory_bytes / 2);
    mount("tmpfs", "/dev/shm", MountFlags::NOSUID | MountFlags::NODEV, &shared_memory)?;
    DEVICE_LINKS.iter().try_for_each(|(link, target)| symlink(target, link))?;
    for (path, mode, minor) in DORMANT_DEVICES {
        let device = rustix::fs::makedev(MISCELLANEOUS_MAJOR, minor);
        rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), device)?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    fs::set_permissions("/dev/fuse", Permissions::from_mode(0o666))
}

pub fn mount(kind: &str, target: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    rustix::mount::mount(kind, target, kind, flags, &*CString::new(options)?)
        .step(format_args!("mount {target}"))
}

//! Running a sandbox in a virtual machine: QEMU, with virtiofsd for its root.
//!
//! Both are under the jail's filter, and each adds its own. virtiofsd stays the jail's root, to give
//! files their owners, and shuts itself into the guest's files. QEMU has no capability at all.

mod clock;
mod initramfs;
mod qemu;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use forkyard_linux::IoContext;
use forkyard_linux::spawn::inherit;
use forkyard_protocol::Slot;
use forkyard_protocol::engine::{Accelerator, GUEST_ROOT, VmInit};
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::vm::{KVM_DESCRIPTOR, SCRATCH_DESCRIPTOR, TAP_DESCRIPTOR};
use rustix::process::Resource;

use self::qemu::{Devices, Processor};
use crate::monitor::programs::Programs;

const VIRTIOFSD_FLAGS: [&str; 8] = [
    // The jail has made the namespaces, and allows no more.
    "--sandbox=chroot",
    "--seccomp=kill",
    "--modcaps=-mknod",
    "--inode-file-handles=never",
    // Nobody else changes these files. Writes are not held back, so the quota refuses them at once.
    "--cache=always",
    "--announce-submounts",
    "--posix-acl",
    "--log-level=error",
];
const VIRTIOFSD_SOCKET: &str = "/run/virtiofsd";
/// Each takes over 2 KiB of the host kernel's memory, out of the jail's allowance.
const MAX_OPEN_FILES: u64 = 1 << 17;

/// The file is sparse. The disk's quota is the real limit.
const SCRATCH_BYTES: u64 = 256 << 30;
/// Nothing is written that need not be: no tables of unused inodes, no empty journal, no spare superblocks.
const MKE2FS_FLAGS: [&str; 10] = [
    "-qF",
    "-text4",
    "-b4096",
    "-I256",
    "-m0",
    "-G256",
    "-Jsize=64",
    "-Osparse_super2,metadata_csum,^resize_inode",
    "-Eassume_storage_prezeroed=1,nodiscard,num_backup_sb=0",
    "-Lscratch",
];
/// The offset and value of ext4's magic number, which `mke2fs` writes last.
const EXT4_MAGIC: (u64, [u8; 2]) = (1080, [0x53, 0xef]);

pub fn start(
    limits: Limits,
    slot: Slot,
    accelerator: Accelerator,
    line: OwnedFd,
    programs: &Programs,
) -> io::Result<()> {
    let (scratch, tap) = (File::from(inherit(SCRATCH_DESCRIPTOR)?), inherit(TAP_DESCRIPTOR)?);
    let processor = match accelerator {
        Accelerator::Kvm => Processor::Kvm(inherit(KVM_DESCRIPTOR)?),
        Accelerator::Tcg => Processor::Emulated { kilohertz: clock::counter_kilohertz()? },
    };
    // The guest's files are in view, with their setuid programs.
    rustix::thread::set_no_new_privs(true)?;
    let open_files =
        rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    let root = share_root(open_files, programs)?;
    // A disk that is too full for this must boot all the same, and the next boot tries again.
    let _ = format_once(&scratch);
    initramfs::write().step("write the initramfs")?;
    let devices = Devices { processor, root: root.into(), line, tap, scratch: scratch.into() };
    qemu::start(VmInit { slot, limits, open_files }, devices, programs)
}

/// Starts virtiofsd, and returns the only connection that it will ever have.
fn share_root(open_files: u64, programs: &Programs) -> io::Result<UnixStream> {
    let listener = inheritable(UnixListener::bind(VIRTIOFSD_SOCKET)?)?;
    let connection = UnixStream::connect(VIRTIOFSD_SOCKET)?;
    fs::remove_file(VIRTIOFSD_SOCKET)?;
    let mut command = Command::new("/usr/libexec/virtiofsd");
    command.args(VIRTIOFSD_FLAGS).args(["--shared-dir", GUEST_ROOT]);
    command.args([format!("--fd={}", listener.as_raw_fd()), format!("--rlimit-nofile={open_files}")]);
    programs.start(&mut command)?;
    Ok(connection)
}

/// Only the guest's own kernel ever reads what a guest has written there.
fn format_once(scratch: &File) -> io::Result<()> {
    let (offset, magic) = EXT4_MAGIC;
    let mut found = [0; 2];
    scratch.read_at(&mut found, offset)?;
    if found == magic {
        return Ok(());
    }
    scratch.set_len(0)?;
    scratch.set_len(SCRATCH_BYTES)?;
    let mut command = Command::new("/usr/sbin/mke2fs");
    command.args(MKE2FS_FLAGS).arg("/proc/self/fd/0").stdin(scratch.try_clone()?).status().map(drop)
}

/// Unlike the original, a copy passes to the programs that are started while it is open.
fn inheritable(descriptor: impl AsFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::dup(descriptor)?)
}

//! A sandbox's `/dev`, `/sys` and `/proc`.
//!
//! The three mount points are the only names looked up in files that a guest wrote, and they are
//! never followed. Everything else is made inside the new filesystems.
//!
//! One tmpfs holds `/dev`, `/sys` and what covers parts of `/proc`, since the kernel keeps an entry for
//! each filesystem in every memory cgroup of the host.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::{fs, io};

use forkyard_protocol::keeper::Limits;
use rustix::fs::{AtFlags, CWD, FileType, Mode};

use super::processors::Processors;
use crate::error::{ErrorContext, Result};
use crate::mounts::{
    self, EMPTY_DIRECTORY, INERT, NO_DEVICES, NO_PROGRAMS, NO_SETUID, READ_ONLY, SYSTEM, hide,
    make_directory, make_file, mount_on_new,
};
use crate::sharing::{MAX_TERMINALS, terminal_options};

/// Names with their major and minor numbers.
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// What stays visible at the top of `/proc`, besides processes and links. The rest describes the
/// host, and differs from kernel to kernel, so it is hidden without being listed.
const VISIBLE_IN_PROC: [&str; 12] = [
    "cgroups",
    "cpuinfo",
    "filesystems",
    "loadavg",
    "locks",
    "meminfo",
    "stat",
    "sys",
    "sysvipc",
    "uptime",
    "version",
    "vmstat",
];

/// Open for writing: the files that cover the kernel's `/proc/meminfo` and `/proc/stat`.
pub struct ProcFiles {
    pub meminfo: File,
    pub stat: File,
}

pub fn mount(
    root: &OwnedFd,
    limits: Limits,
    processors: &Processors<'_>,
    guest_root: u32,
) -> Result<ProcFiles> {
    // Some programs get executable memory by mapping `/dev/zero`, which `noexec` would forbid.
    let files = mounts::create("tmpfs", &["mode=755", "size=2m", "nr_inodes=2048"], NO_SETUID)?;
    mounts::attach(&files, CWD, SYSTEM)?;
    fill_dev(&mount_directory(&files, root, "dev")?, limits, guest_root)?;
    fill_sys(&mount_directory(&files, root, "sys")?, processors)?;
    mount_proc(&files, root, limits, processors)
}

/// Makes a directory among `files`, and shows it under the same name in `root`.
fn mount_directory(files: &OwnedFd, root: &OwnedFd, name: &str) -> Result<OwnedFd> {
    make_directory(files, name)?;
    let mount = mounts::copy(format!("{SYSTEM}/{name}"))?;
    mounts::attach(&mount, root, name).map(|()| mount)
}

/// Programs size their heaps and their pools of workers by these three files, so they describe the sandbox.
fn mount_proc(
    files: &OwnedFd,
    root: &OwnedFd,
    limits: Limits,
    processors: &Processors<'_>,
) -> Result<ProcFiles> {
    let proc = mounts::create("proc", &[], INERT)?;
    mounts::attach(&proc, root, "proc")?;
    let cover = |name: &str, text: &str| {
        let file = make_file(files, name, text)?;
        let mount = mounts::copy(format!("{SYSTEM}/{name}"))?;
        mounts::restrict(&mount, INERT | READ_ONLY)?;
        mounts::attach(mount, &proc, name).map(|()| file)
    };
    cover("cpuinfo", &processors.cpuinfo())?;
    // `runsc` gives its guest this much. A container's agent fills both files before its first command.
    let total = format!("MemTotal: {} kB\n", limits.memory_bytes / 1024);
    Ok(ProcFiles { meminfo: cover("meminfo", &total)?, stat: cover("stat", "")? })
}

/// Covers what `/proc` tells of the host, and makes its settings read-only. Follows the change of root.
pub fn hide_host() -> Result<()> {
    for (name, kind) in revealing_entries().step("list /proc")? {
        hide(&format!("/proc/{name}"), if kind.is_dir() { EMPTY_DIRECTORY } else { "/dev/null" })?;
    }
    let settings = mounts::copy("/proc/sys")?;
    mounts::restrict(&settings, READ_ONLY)?;
    mounts::attach(settings, CWD, "/proc/sys")
}

fn fill_dev(dev: &OwnedFd, limits: Limits, guest_root: u32) -> Result<()> {
    let everyone = Mode::from_raw_mode(0o666);
    for (name, major, minor) in DEVICES {
        rustix::fs::mknodat(
            dev,
            name,
            FileType::CharacterDevice,
            everyone,
            rustix::fs::makedev(major, minor),
        )
        .and_then(|()| rustix::fs::chmodat(dev, name, everyone, AtFlags::empty()))
        .step(format_args!("make /dev/{name}"))?;
    }
    for (name, target) in DEVICE_LINKS {
        rustix::fs::symlinkat(target, dev, name).step(format_args!("make /dev/{name}"))?;
    }

    let options = terminal_options(guest_root, MAX_TERMINALS).map(|(name, value)| format!("{name}={value}"));
    let terminals = mounts::create("devpts", &options.each_ref().map(String::as_str), NO_PROGRAMS)?;
    mount_on_new(terminals, dev, "pts")?;
    // A size of zero would mean no limit.
    let size = format!("size={}", (limits.memory_bytes / 2).max(1));
    mount_on_new(mounts::create("tmpfs", &["mode=1777", &size], NO_SETUID | NO_DEVICES)?, dev, "shm")
}

/// Runtimes size their thread pools and caches by the processors' description, and need no more.
fn fill_sys(sys: &OwnedFd, processors: &Processors<'_>) -> Result<()> {
    make_directory(sys, "fs")?;
    processors.describe(sys)?;
    mounts::restrict(sys, INERT | READ_ONLY)
}

fn revealing_entries() -> io::Result<Vec<(String, fs::FileType)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let (name, kind) = (entry.file_name().to_string_lossy().into_owned(), entry.file_type()?);
        // This process is the only one so far.
        if name != "1" && !kind.is_symlink() && !VISIBLE_IN_PROC.contains(&name.as_str()) {
            entries.push((name, kind));
        }
    }
    Ok(entries)
}

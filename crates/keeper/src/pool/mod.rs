//! A btrfs filesystem of our own, in a file that grows ahead of its writers.
//!
//! The file is always fully allocated, because a host that ran out of space beneath a sparse one
//! would turn the whole pool read-only. It holds setuid files that guests wrote, so it is mounted
//! only in the keeper's namespace.

mod device;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use forkyard_linux::{btrfs, loop_device};
use forkyard_protocol::keeper::FailureKind;
use rustix::fs::{FallocateFlags, IFlags};
use rustix::mount::{MountFlags, UnmountFlags};

pub use self::device::CONTROL as LOOP_CONTROL;
use self::device::Device;
use crate::error::{Result, Step, Unless, failure};
use crate::host::{self, MIB};

/// A pool's size is a multiple of this.
const GRAIN: u64 = 128 * MIB;
/// The smallest pool that is worth making.
const MIN_SIZE: u64 = 512 * MIB;
/// With less than this free, nothing new is started.
const MIN_FREE: u64 = 256 * MIB;
/// Ordinary growth stops this far short of the host's reserve, which leaves it to [`Pool::rescue`].
const RESCUE_RESERVE: u64 = 4 * GRAIN;
/// A large pool keeps one part in this many free, if that is more than its headroom.
const FREE_SHARE: u64 = 8;

#[derive(Clone, Copy)]
pub struct Layout {
    pub file: &'static str,
    pub mount_point: &'static str,
    /// The pool grows by this much when less than this is free.
    pub headroom: u64,
}

impl Layout {
    pub const fn initial_bytes(self) -> u64 {
        2 * self.headroom
    }
}

pub struct Pool {
    layout: Layout,
    host_reserve: u64,
    file: File,
    device: Device,
    root: File,
    /// The filesystem's directory in sysfs.
    statistics: PathBuf,
}

impl Pool {
    pub fn open(layout: Layout, host_reserve: u64) -> Result<Self> {
        if !fs::exists(layout.file).step("look for the pool")? {
            format(layout, host_reserve)?;
        }
        let file = host::open_private(layout.file)?;
        let step = format_args!("attach {} to a loop device", layout.file);
        let device = Device::find_or_attach(&file).step(step)?;

        let step = format_args!("mount {}", layout.file);
        host::ensure_directory(layout.mount_point, 0o700)?;
        // A discard would punch holes in the file.
        let flags = MountFlags::NODEV | MountFlags::NOATIME;
        rustix::mount::mount(&device.path, layout.mount_point, "btrfs", flags, c"nodiscard").step(step)?;
        let root = File::open(layout.mount_point).step(step)?;
        btrfs::enable_simple_quotas(&root).step("enable quotas")?;
        let statistics = Path::new("/sys/fs/btrfs").join(btrfs::uuid(&root).step(step)?);
        Ok(Self { layout, host_reserve, file, device, root, statistics })
    }

    /// Unmounts the pool, which no sandbox may still use, and waits for its loop device to go.
    pub fn close(self) -> Result<()> {
        drop(self.root);
        let step = format_args!("unmount {}", self.layout.file);
        rustix::mount::unmount(self.layout.mount_point, UnmountFlags::empty()).step(step)?;
        self.device.release(&self.file).step(format_args!("detach {}", self.layout.file))
    }

    /// By how much the pool should grow now.
    pub fn next_step(&self) -> Result<u64> {
        let headroom = self.layout.headroom.max(self.size()? / FREE_SHARE);
        if self.free_bytes()? >= headroom {
            Ok(0)
        } else {
            affordable(&self.file, headroom, self.host_reserve.saturating_add(RESCUE_RESERVE))
        }
    }

    pub fn grow(&self) -> Result<()> {
        self.grow_by(|| self.next_step())
    }

    /// Makes room for a snapshot. Data can fill a pool so far that none is left even for metadata.
    pub fn rescue(&self) -> Result<()> {
        self.grow_by(|| affordable(&self.file, GRAIN, self.host_reserve))
    }

    fn grow_by(&self, step: impl FnOnce() -> Result<u64>) -> Result<()> {
        let turn = host::open_private(self.layout.file)?;
        turn.lock().step("wait for the pool to grow")?;
        // This finishes what a crash left half done, and finds out whether a larger file would be used at all.
        self.fill_file()?;
        match step()? {
            0 => Ok(()),
            step => allocate(&self.file, self.size()?, step).and_then(|()| self.fill_file()),
        }
    }

    pub fn ensure_room(&self) -> Result<()> {
        if self.free_bytes()? < MIN_FREE {
            self.grow()?;
            if self.free_bytes()? < MIN_FREE {
                let message = "the pool is full, and growing it would use the disk space kept for the host";
                return Err(failure(FailureKind::NoRoom, message));
            }
        }
        Ok(())
    }

    /// What a subvolume had written by the last commit.
    pub fn charged_bytes(&self, subvolume: &File) -> Result<u64> {
        let id = btrfs::subvolume_id(subvolume).step("identify the subvolume")?;
        host::read_number(self.statistics.join(format!("qgroups/0_{id}/referenced")))
    }

    /// To be held while a subvolume is made, when its quota group briefly looks abandoned.
    pub fn hold_off_sweeps(&self) -> Result<File> {
        self.lock_root(File::lock_shared)
    }

    /// Deletes the quota groups of subvolumes that are gone, once no snapshot shares their data.
    pub fn sweep(&self) -> Result<()> {
        let step = "sweep the quota groups";
        let names = {
            let _no_creations = self.lock_root(File::lock)?;
            host::names(self.statistics.join("qgroups")).step(step)?
        };
        for id in names.iter().filter_map(|name| name.strip_prefix("0_")?.parse().ok()) {
            if !btrfs::subvolume_exists(&self.root, id).step(step)? {
                let deleted = btrfs::delete_quota_group(&self.root, id);
                deleted.unless(ErrorKind::ResourceBusy).unless(ErrorKind::NotFound).step(step)?;
            }
        }
        Ok(())
    }

    fn lock_root(&self, lock: fn(&File) -> std::io::Result<()>) -> Result<File> {
        let root = File::open(self.layout.mount_point).step("open the pool")?;
        lock(&root).step("lock the pool")?;
        Ok(root)
    }

    /// `statfs` overlooks data that has been accepted but not yet written, which can be gigabytes.
    fn free_bytes(&self) -> Result<u64> {
        let read = |name| host::read_number(self.statistics.join("allocation/data").join(name));
        let promised = read("bytes_may_use")? + read("bytes_reserved")? + read("bytes_pinned")?;
        Ok(host::free_bytes(&self.root)?.saturating_sub(promised))
    }

    fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().step("measure the pool")?.len())
    }

    fn fill_file(&self) -> Result<()> {
        loop_device::refresh_size(&self.device.file).step("resize the loop device")?;
        btrfs::fill_device(&self.root).step(format_args!("resize {}", self.layout.file))
    }
}

/// Makes the pool's file under another name, so that a file with the real one is always whole.
fn format(layout: Layout, host_reserve: u64) -> Result<()> {
    let draft = format!("{}.new", layout.file);
    let step = format_args!("create {}", layout.file);
    let file = host::open_private(&draft)?;
    file.set_len(0).step(step)?;
    if rustix::fs::fstatfs(&file).step(step)?.f_type == libc::BTRFS_SUPER_MAGIC {
        // A host that copies on write would not write to the space that is reserved.
        rustix::fs::ioctl_setflags(&file, IFlags::NOCOW).step(step)?;
    }
    let size = affordable(&file, layout.initial_bytes(), host_reserve.saturating_add(RESCUE_RESERVE))?;
    if size < MIN_SIZE {
        let message = format_args!(
            "cannot {step}: {} MiB are needed beyond the host's reserve of {} MiB; \
             free some disk space, or lower --host-reserve",
            (MIN_SIZE + RESCUE_RESERVE) / MIB,
            host_reserve / MIB,
        );
        return Err(failure(FailureKind::NoRoom, message));
    }
    allocate(&file, 0, size)?;
    let sector_size = format!("--sectorsize={}", device::BLOCK_SIZE);
    host::run(
        "mkfs.btrfs",
        &["--quiet", "--nodiscard", "--data=single", "--metadata=single", &sector_size, &draft],
    )?;
    file.sync_all().step(step)?;
    fs::rename(&draft, layout.file).and_then(|()| File::open(".")?.sync_all()).step(step)
}

/// As much of `wanted` as the host can spare.
fn affordable(file: &File, wanted: u64, host_reserve: u64) -> Result<u64> {
    let spare = host::free_bytes(file)?.saturating_sub(host_reserve);
    Ok(wanted.min(spare) / GRAIN * GRAIN)
}

fn allocate(file: &File, offset: u64, length: u64) -> Result<()> {
    let step = format_args!("reserve {} MiB for the pool", length / MIB);
    rustix::fs::fallocate(file, FallocateFlags::empty(), offset, length).step(step)?;
    // The filesystem must never be larger than the file that a crash would leave.
    file.sync_all().step(step)
}

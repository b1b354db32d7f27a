//! A btrfs filesystem of our own, in a file that grows ahead of its writers.
//!
//! The file is always fully allocated, because a host that ran out of space beneath a sparse one
//! would turn the whole pool read-only. It holds setuid files that guests wrote, so it is mounted
//! only in the keeper's namespace.

mod device;
mod sizing;
mod space;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use forkyard_linux::btrfs;
use forkyard_protocol::keeper::{DiskUse, FailureKind};
use forkyard_protocol::sensors::QUOTA_CHARGES;
use rustix::fs::IFlags;
use rustix::mount::{MountFlags, UnmountFlags};

pub use self::device::CONTROL as LOOP_CONTROL;
use self::device::LoopDevice;
use self::sizing::{MIN_HOST_RESERVE, MIN_SIZE, initial_size};
pub use self::space::PoolNeeds;
use self::space::{SPARE, allocate};
use crate::error::{ErrorContext, Result, Unless, failure};
use crate::host::{self, MIB};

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

pub struct BtrfsPool {
    layout: Layout,
    host_reserve: u64,
    file: File,
    device: LoopDevice,
    root: File,
    /// The filesystem's directory in sysfs.
    statistics: PathBuf,
}

impl BtrfsPool {
    pub fn open(layout: Layout, host_reserve: u64) -> Result<Self> {
        let host_reserve = host_reserve.max(MIN_HOST_RESERVE);
        if !fs::exists(layout.file).step("look for the pool")? {
            format(layout, host_reserve)?;
        }
        let file = host::open_private(layout.file)?;
        // A copy or a restored backup has holes where the original had space reserved.
        let metadata = file.metadata().step("measure the pool")?;
        if metadata.blocks() * 512 < metadata.len() {
            allocate(&file, 0, metadata.len())?;
        }
        let step = format_args!("attach {} to a loop device", layout.file);
        let device = LoopDevice::find_or_attach(&file).step(step)?;

        let step = format_args!("mount {}", layout.file);
        host::ensure_directory(layout.mount_point, 0o700)?;
        // A discard would punch holes in the file.
        let flags = MountFlags::NODEV | MountFlags::NOSUID | MountFlags::NOATIME;
        rustix::mount::mount(&device.path, layout.mount_point, "btrfs", flags, c"nodiscard").step(step)?;
        let root = File::open(layout.mount_point).step(step)?;
        btrfs::enable_simple_quotas(&root).step("enable quotas")?;
        let statistics = device.statistics().step(step)?;
        let pool = Self { layout, host_reserve, file, device, root, statistics };
        pool.fill_file()?;
        pool.widen_metadata()?;
        Ok(pool)
    }

    /// Unmounts the pool, which no sandbox may still use, and waits for its loop device to go.
    pub fn close(self) -> Result<()> {
        drop(self.root);
        let step = format_args!("unmount {}", self.layout.file);
        rustix::mount::unmount(self.layout.mount_point, UnmountFlags::empty()).step(step)?;
        self.device.release(&self.file).step(format_args!("detach {}", self.layout.file))
    }

    pub fn device(&self) -> &Path {
        &self.device.path
    }

    /// What a subvolume had written by the last commit.
    pub fn charged_bytes(&self, subvolume: &File) -> Result<u64> {
        host::read_number(self.quota_group(subvolume)?.join("referenced"))
    }

    /// The sum that btrfs holds against a subvolume's quota, which needs no commit to be current.
    pub fn quota_use(&self, subvolume: &File) -> Result<DiskUse> {
        let group = self.quota_group(subvolume)?;
        let read = |name| host::read_number(group.join(name));
        let used_bytes = QUOTA_CHARGES.into_iter().map(read).sum::<Result<u64>>()?;
        Ok(DiskUse { used_bytes, quota_bytes: read("max_referenced")? })
    }

    /// Its directory in sysfs.
    pub fn quota_group(&self, subvolume: &File) -> Result<PathBuf> {
        let id = btrfs::subvolume_id(subvolume).step("identify the subvolume")?;
        Ok(self.statistics.join(format!("qgroups/0_{id}")))
    }

    /// To be held while a subvolume is made, when its quota group briefly looks abandoned.
    pub fn lock_against_sweeps(&self) -> Result<File> {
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
    let size = initial_size(layout.initial_bytes(), host::free_bytes(&file)?, host_reserve);
    if size < MIN_SIZE {
        let message = format_args!(
            "cannot {step}: {} MiB are needed beyond the host's reserve of {} MiB; \
             free some disk space, or lower --host-reserve",
            MIN_SIZE / MIB,
            host_reserve / MIB,
        );
        return Err(failure(FailureKind::NoRoom, message));
    }
    allocate(&file, 0, size - SPARE)?;
    let sector_size = format!("--sectorsize={}", device::BLOCK_SIZE);
    host::run(
        "mkfs.btrfs",
        &["--quiet", "--nodiscard", "--data=single", "--metadata=single", &sector_size, &draft],
    )?;
    allocate(&file, size - SPARE, SPARE)?;
    fs::rename(&draft, layout.file).and_then(|()| File::open(".")?.sync_all()).step(step)
}

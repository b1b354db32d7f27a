//! Images, disks, snapshots and drives: one btrfs subvolume each, at `POOL/KIND/ID/volume`.
//!
//! Each has a directory to itself because btrfs locks the parent for the whole of a snapshot.
//!
//! Images have a pool apart from disks. Subvolumes number their inodes independently, and an overlay
//! whose layers share a filesystem takes those numbers to be unique: a new file and one of the image's
//! would get the same device and inode, and `cp`, `tar` and the dynamic linker would take them for one.

mod accounts;
mod beneath;
mod copies;
mod drives;
mod marks;
mod memory;
mod size;

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use forkyard_linux::btrfs;
use forkyard_protocol::keeper::{FailureKind, Filter, VOLUMES_PER_PAGE, VolumeId, VolumeKind};
use forkyard_protocol::storage::PoolKind;
use rustix::fs::Access;
use rustix::io::Errno;

pub use self::accounts::bounded;
pub use self::beneath::{open_beneath, require_directory};
pub use self::marks::{read_stamp, set_aside, write_stamp};
pub use self::memory::{memory_directory, open_memory};
pub use self::size::measure;
use crate::error::{ErrorContext, Result, Unless, after_undoing, failure};
use crate::host::{self, GIB, MIB};
use crate::pool::{BtrfsPool, Layout, PoolNeeds};

/// The overlay's two directories in a disk.
pub const UPPER: &str = forkyard_protocol::inspect::LAYER_IN_SNAPSHOT;
pub const WORK: &str = "work";

const SUBVOLUME: &CStr = c"volume";
/// Beside a drive, while it is flushed.
const SCRATCH: &CStr = c"scratch";

const DISKS: Layout =
    Layout { file: PoolKind::Disks.file_name(), mount_point: "mounts/pool", headroom: 2 * GIB };
const IMAGES: Layout =
    Layout { file: PoolKind::Images.file_name(), mount_point: "mounts/image-pool", headroom: GIB / 2 };

/// The free space that both pools start with.
pub const INITIAL_BYTES: u64 = DISKS.initial_bytes() + IMAGES.initial_bytes();

/// A disk's quota until it is mounted, since mounting an overlay writes to it.
const MOUNT_ALLOWANCE: u64 = 8 * MIB;

pub struct Volumes {
    disks: BtrfsPool,
    images: BtrfsPool,
}

impl Volumes {
    pub fn open(host_reserve: u64) -> Result<Self> {
        let images = BtrfsPool::open(IMAGES, host_reserve)?;
        let disks = BtrfsPool::open(DISKS, host_reserve)?;
        for kind in VolumeKind::ALL {
            host::ensure_directory(directory_of(kind), 0o700)?;
        }
        Ok(Self { disks, images })
    }

    pub fn close(self) -> Result<()> {
        self.disks.close()?;
        self.images.close()
    }

    /// A pool that cannot be measured needs growth too, so that the attempt reports why. Only that of the disks
    /// has enough volumes to need a rebalance.
    pub fn needs(&self) -> PoolNeeds {
        let [disks, images] = [&self.disks, &self.images]
            .map(|pool| pool.needs().unwrap_or(PoolNeeds { growth: true, rebalance: false }));
        PoolNeeds { growth: disks.growth || images.growth, ..disks }
    }

    pub fn grow(&self) -> Result<()> {
        self.disks.grow().and(self.images.grow())
    }

    pub fn sweep(&self) -> Result<()> {
        self.disks.sweep().and(self.images.sweep())
    }

    pub fn pool_of_kind(&self, kind: PoolKind) -> &BtrfsPool {
        match kind {
            PoolKind::Disks => &self.disks,
            PoolKind::Images => &self.images,
        }
    }

    pub fn devices(&self) -> [&Path; 2] {
        [self.disks.device(), self.images.device()]
    }

    /// Refuses new work if the host is short of memory, or the pool for `kind` of space.
    pub fn admit(&self, kind: VolumeKind) -> Result<()> {
        host::ensure_memory()?;
        self.pool(kind).ensure_room()
    }

    /// As [`Self::admit`] for a disk, but makes no room.
    pub fn admit_at_once(&self) -> Result<()> {
        host::ensure_memory()?;
        if self.disks.is_full()? { Err(failure(FailureKind::NoRoom, "the pool is full")) } else { Ok(()) }
    }

    pub fn create_image(&self, image: &VolumeId, quota: u64) -> Result<()> {
        self.admit(VolumeKind::Image)?;
        self.create(VolumeKind::Image, image, None, quota, |_| Ok(()))
    }

    pub fn create_disk(&self, disk: &VolumeId, from: Option<&VolumeId>) -> Result<()> {
        let source = from.map(|snapshot| open(VolumeKind::Snapshot, snapshot)).transpose()?;
        self.create(VolumeKind::Disk, disk, source, MOUNT_ALLOWANCE, |volume| {
            memory::remove(volume)?;
            // An overlay leaves marks here that can forbid mounting it again.
            let cleared = fs::remove_dir_all(volume.join(WORK)).unless(ErrorKind::NotFound);
            cleared.step("clear the overlay's work directory")?;
            host::ensure_directory(volume.join(WORK), 0o700)?;
            host::ensure_directory(volume.join(UPPER), 0o755)
        })
    }

    /// Returns the bytes that are charged to the disk.
    pub fn snapshot(&self, disk: &VolumeId, snapshot: &VolumeId) -> Result<u64> {
        let source = open(VolumeKind::Disk, disk)?;
        let _creating = self.disks.lock_against_sweeps()?;
        take_snapshot(&source, VolumeKind::Snapshot, snapshot)?;
        self.disks.charged_bytes(&source)
    }

    /// The same for a session that has ended, which must be saved even if the pool is full.
    pub fn last_snapshot(&self, disk: &VolumeId, snapshot: &VolumeId) -> Result<u64> {
        self.disks.retry_with_spare(|| self.snapshot(disk, snapshot))
    }

    /// Makes a volume that has been admitted, empty or as a copy of `source`. After a failure nothing of it is left.
    fn create(
        &self,
        kind: VolumeKind,
        id: &VolumeId,
        source: Option<File>,
        quota: u64,
        populate: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let step = format_args!("create {} {id}", kind.noun());
        let _creating = self.pool(kind).lock_against_sweeps()?;
        fs::create_dir(home(kind, id)).step(step)?;
        let fill = || {
            let parent = File::open(home(kind, id)).step(step)?;
            match source {
                Some(source) => btrfs::snapshot(source, parent, SUBVOLUME, false).step(step)?,
                None => btrfs::create_subvolume(parent, SUBVOLUME).step(step)?,
            }
            populate(&path(kind, id))?;
            set_quota(kind, id, quota)
        };
        fill().map_err(|error| after_undoing(error, delete(kind, id)))
    }

    fn pool(&self, kind: VolumeKind) -> &BtrfsPool {
        if kind == VolumeKind::Image { &self.images } else { &self.disks }
    }
}

pub fn limit_disk(disk: &VolumeId, quota: u64) -> Result<()> {
    set_quota(VolumeKind::Disk, disk, quota)
}

/// Asked from outside the volume. Some kernels charge the change to the subvolume that it is asked in,
/// and so would never raise a quota that is used up.
fn set_quota(kind: VolumeKind, id: &VolumeId, quota: u64) -> Result<()> {
    let step = "set the quota";
    let subvolume = btrfs::subvolume_id(open(kind, id)?).step(step)?;
    // The largest number would mean that there is no limit to set.
    btrfs::set_quota(File::open(home(kind, id)).step(step)?, subvolume, quota.min(u64::MAX - 1)).step(step)
}

fn take_snapshot(disk: &File, kind: VolumeKind, snapshot: &VolumeId) -> Result<()> {
    let home = home(kind, snapshot);
    let step = format_args!("create {} {snapshot}", kind.noun());
    host::ensure_directory(&home, 0o700)?;
    match btrfs::snapshot(disk, File::open(&home).step(step)?, SUBVOLUME, true) {
        // An earlier attempt may not have lived to see it reach the disk.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => btrfs::commit(disk).step(step),
        taken => taken.step(step),
    }
}

pub fn seal_image(image: &VolumeId) -> Result<()> {
    let volume = open(VolumeKind::Image, image)?;
    let step = format_args!("seal image {image}");
    rustix::fs::syncfs(&volume).step(step)?;
    btrfs::make_read_only(&volume).and_then(|()| btrfs::commit(&volume)).step(step)
}

pub fn delete(kind: VolumeKind, id: &VolumeId) -> Result<()> {
    let home = home(kind, id);
    let remove = || {
        for name in [SCRATCH, SUBVOLUME] {
            btrfs::delete_subvolume(File::open(&home)?, name).unless(ErrorKind::NotFound)?;
        }
        fs::remove_file(home.join(marks::SET_ASIDE)).unless(ErrorKind::NotFound)?;
        fs::remove_dir(&home)
    };
    remove().unless(ErrorKind::NotFound).map(drop).step(format_args!("delete {} {id}", kind.noun()))
}

pub fn list(kind: VolumeKind, after: Option<&VolumeId>, filter: Filter) -> Result<Vec<VolumeId>> {
    let names = host::names(directory_of(kind)).step(format_args!("list the {}s", kind.noun()))?;
    let ids = names.into_iter().filter_map(|name| VolumeId::try_from(name).ok());
    let mut ids: Vec<_> = ids.filter(|id| Some(id) > after).collect();
    ids.sort_unstable();
    let passes = |id: &VolumeId| match filter {
        Filter::All => true,
        Filter::Sealed => is_sealed(kind, id),
        Filter::SetAside => home(kind, id).join(marks::SET_ASIDE).exists(),
    };
    Ok(ids.into_iter().filter(passes).take(VOLUMES_PER_PAGE).collect())
}

fn is_sealed(kind: VolumeKind, id: &VolumeId) -> bool {
    rustix::fs::access(path(kind, id), Access::WRITE_OK) == Err(Errno::ROFS)
}

/// The path of an image that is whole, and that no tool can write to any more.
pub fn find_image(image: &VolumeId) -> Result<PathBuf> {
    let missing = || failure(FailureKind::Missing, format_args!("there is no image {image}"));
    is_sealed(VolumeKind::Image, image).then(|| path(VolumeKind::Image, image)).ok_or_else(missing)
}

/// The path of a volume that exists.
pub fn find(kind: VolumeKind, id: &VolumeId) -> Result<PathBuf> {
    open(kind, id).map(|_| path(kind, id))
}

fn open(kind: VolumeKind, id: &VolumeId) -> Result<File> {
    let name = format_args!("{} {id}", kind.noun());
    let volume = File::open(path(kind, id)).unless(ErrorKind::NotFound).step(format_args!("open {name}"))?;
    volume.ok_or_else(|| failure(FailureKind::Missing, format_args!("there is no {name}")))
}

pub fn path(kind: VolumeKind, id: &VolumeId) -> PathBuf {
    home(kind, id).join(&*SUBVOLUME.to_string_lossy())
}

fn home(kind: VolumeKind, id: &VolumeId) -> PathBuf {
    directory_of(kind).join(id.as_str())
}

fn directory_of(kind: VolumeKind) -> PathBuf {
    let pool = if kind == VolumeKind::Image { IMAGES } else { DISKS };
    Path::new(pool.mount_point).join(kind.noun())
}

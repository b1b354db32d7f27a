//! Growing a pool, shrinking it, and getting by when it is full.
//!
//! The filesystem is never larger than the file that a crash would leave: the file grows first and
//! shrinks last. Whatever a crash leaves between the two is taken up by [`BtrfsPool::fill_file`].

mod accounts;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use forkyard_linux::{btrfs, loop_device};
use forkyard_protocol::keeper::FailureKind;
use forkyard_protocol::storage::{PoolRoom, PoolSpace};
use rustix::fs::FallocateFlags;

use super::BtrfsPool;
use super::sizing::{KEPT_FOR_STOPS, LARGE_CHUNK, Sizes, with_margin};
use crate::error::{ErrorContext, Result, Unless, failure, other};
use crate::host::{self, MIB};
use crate::wait;

/// The end of the file that the filesystem is kept out of, and that guests therefore cannot fill.
pub const SPARE: u64 = 128 * MIB;
/// The spare is handed over in parts, since running guests take whatever a stop leaves of each.
const SPARE_PART: u64 = 32 * MIB;
/// The chunk that `mkfs.btrfs` makes for metadata.
const FIRST_METADATA_CHUNK: u64 = 8 * MIB;
/// How long to wait for the kernel to free what has been deleted.
const CLEANING_TIMEOUT: Duration = Duration::from_secs(15);
/// The same when a caller waits to learn whether it has room.
const BRIEF_CLEANING_TIMEOUT: Duration = Duration::from_secs(5);
const COMMIT_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct PoolNeeds {
    pub growth: bool,
    pub rebalance: bool,
}

impl BtrfsPool {
    pub fn space(&self) -> Result<PoolSpace> {
        Ok(PoolSpace { size: self.size()?, free: self.free_bytes()? })
    }

    pub fn room(&self) -> Result<PoolRoom> {
        self.sizes().map(Sizes::room)
    }

    /// Whether it should grow now, and whether it should be rebalanced.
    pub fn needs(&self) -> Result<PoolNeeds> {
        self.sizes().map(|sizes| PoolNeeds { growth: sizes.growth() > 0, rebalance: sizes.needs_rebalance() })
    }

    /// Moves the metadata to one large chunk, if that is still needed.
    pub fn rebalance(&self) -> Result<()> {
        let _turn = self.lock_resizing()?;
        if !self.sizes()?.needs_rebalance() {
            return Ok(());
        }
        host::set(self.statistics.join("allocation/metadata/chunk_size"), LARGE_CHUNK)?;
        self.move_metadata()
    }

    pub fn grow(&self) -> Result<()> {
        let _turn = self.lock_resizing()?;
        // This also finds out whether a larger file would be used at all.
        self.fill_file()?;
        if self.filesystem_size()? < self.size()? - SPARE {
            return Err(other(format_args!("{} cannot grow while it is being balanced", self.layout.file)));
        }
        match self.sizes()?.growth() {
            0 => Ok(()),
            step => allocate(&self.file, self.size()?, step).and_then(|()| self.fill_file()),
        }
    }

    /// Gives some free space back to the host, and says how much. Zero means that no more can go.
    pub fn shrink(&self) -> Result<u64> {
        self.reclaim()?;
        let _turn = self.lock_resizing()?;
        self.fill_file()?;
        let surplus = self.sizes()?.surplus();
        if surplus == 0 {
            return Ok(0);
        }
        let (size, step) = (self.size()? - surplus, format_args!("shrink {}", self.layout.file));
        // Emptied chunks are removed in the background, and until then there may be no room to move into.
        let resize = || Ok(btrfs::resize(&self.root, size - SPARE).unless(ErrorKind::StorageFull)?.is_some());
        wait::until(CLEANING_TIMEOUT, resize).unless(ErrorKind::TimedOut).step(step)?;
        // The kernel leaves the size alone if what lies past the new end does not fit before it, and
        // also, with no error, if someone is balancing the filesystem.
        if self.filesystem_size()? > size - SPARE {
            return Ok(0);
        }
        btrfs::commit(&self.root).step(step)?;
        self.file.set_len(size).and_then(|()| self.file.sync_all()).step(step)?;
        self.fill_file().map(|()| surplus)
    }

    pub fn is_full(&self) -> Result<bool> {
        Ok(self.free_bytes()? < KEPT_FOR_STOPS)
    }

    pub fn ensure_room(&self) -> Result<()> {
        for remedy in [Self::grow, Self::reclaim] {
            if !self.is_full()? {
                return Ok(());
            }
            remedy(self)?;
        }
        if self.is_full()? {
            let message = "the pool is full, and the host's disk has no room beyond its reserve for it to \
                           grow; delete sandboxes, snapshots or drives, or free space on the host";
            return Err(failure(FailureKind::NoRoom, message));
        }
        Ok(())
    }

    /// Does what a stop needs, drawing on the spare if guests have left no room even for metadata.
    pub fn retry_with_spare<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                Err(error) if error.kind == FailureKind::NoRoom => {}
                outcome => return outcome,
            }
            if !self.take_spare()? {
                // Another stop may have taken the last part just now.
                return work();
            }
        }
    }

    /// As [`Self::reclaim`], but it flushes nobody's files, and so empties no chunks.
    pub fn free_deleted(&self) -> Result<()> {
        let is_clean = || {
            if !btrfs::is_cleaning(&self.root)? {
                return Ok(true);
            }
            self.request_cleaning()?;
            thread::sleep(COMMIT_TIMEOUT);
            Ok(false)
        };
        let cleaned = wait::until(BRIEF_CLEANING_TIMEOUT, is_clean).unless(ErrorKind::TimedOut);
        cleaned.and_then(|_| btrfs::commit(&self.root)).step("free what has been deleted")
    }

    /// The request can be missed and then waits for the next commit, so it is made from a thread of its own.
    pub fn request_cleaning(&self) -> io::Result<()> {
        let root = &self.root;
        thread::scope(|scope| {
            let (answer, answered) = mpsc::channel();
            scope.spawn(move || answer.send(btrfs::request_commit(root)));
            loop {
                match answered.recv_timeout(COMMIT_TIMEOUT) {
                    Ok(outcome) => return outcome,
                    Err(_) => btrfs::commit(root)?,
                }
            }
        })
    }

    /// Extends the filesystem over all of the file but the spare.
    pub(super) fn fill_file(&self) -> Result<()> {
        loop_device::refresh_size(&self.device.file).step("resize the loop device")?;
        self.extend_to(self.size()? - SPARE).map(drop)
    }

    /// Moves a new pool's metadata to a chunk of full size. The first has room for the reservations of only
    /// a few files, and the kernel adds no other until it is nearly full of metadata that has been written.
    pub(super) fn widen_metadata(&self) -> Result<()> {
        if self.allocation(&["metadata/total_bytes"])? <= FIRST_METADATA_CHUNK {
            // A pool with no room for this is only slower, and must open so that it can be emptied.
            let _ = self.move_metadata();
        }
        Ok(())
    }

    fn move_metadata(&self) -> Result<()> {
        host::run("btrfs", &["balance", "start", "-m", self.layout.mount_point])
    }

    fn take_spare(&self) -> Result<bool> {
        let _turn = self.lock_resizing()?;
        self.extend_to(self.size()?.min(self.filesystem_size()? + SPARE_PART))
    }

    /// Says whether the filesystem has grown. During a balance it does not, and the kernel gives no error.
    fn extend_to(&self, size: u64) -> Result<bool> {
        let before = self.filesystem_size()?;
        if before < size {
            btrfs::resize(&self.root, size).step(format_args!("resize {}", self.layout.file))?;
        }
        Ok(self.filesystem_size()? > before)
    }

    /// Makes the space of deleted files and volumes free now, rather than within a minute or so.
    fn reclaim(&self) -> Result<()> {
        let reclaim = || {
            btrfs::start_cleaning(&self.root)?;
            let cleaned = wait::until(CLEANING_TIMEOUT, || Ok(!btrfs::is_cleaning(&self.root)?));
            cleaned.unless(ErrorKind::TimedOut)?;
            // The commit frees what was cleaned, and the next round removes the chunks that this empties.
            btrfs::commit(&self.root).and_then(|()| btrfs::start_cleaning(&self.root))
        };
        reclaim().step("free what has been deleted")
    }

    /// Changes of size take turns.
    fn lock_resizing(&self) -> Result<File> {
        let turn = host::open_private(self.layout.file)?;
        turn.lock().step("wait for the pool to be resized")?;
        Ok(turn)
    }

    fn sizes(&self) -> Result<Sizes> {
        let chunks = ["data/disk_total", "metadata/disk_total", "system/disk_total"];
        // The kernel's own reserve is counted among the writers'.
        let kernels = self.allocation(&["global_rsv_reserved"])?;
        let metadata_used = self.allocation(&["metadata/bytes_used"])?;
        Ok(Sizes {
            size: self.size()?,
            free: self.free_bytes()?,
            unallotted: self.filesystem_size()?.saturating_sub(self.allocation(&chunks)?),
            metadata_free: self
                .allocation(&["metadata/total_bytes"])?
                .saturating_sub(metadata_used + kernels),
            metadata_withheld: kernels.saturating_sub(metadata_used),
            metadata_reserved: self.allocation(&["metadata/bytes_may_use"])?.saturating_sub(kernels),
            headroom: self.layout.headroom,
            host_free: host::free_bytes(&self.file)?,
            host_reserve: with_margin(self.host_reserve),
        })
    }

    /// `statfs` overlooks data that has been accepted but not yet written, which can be gigabytes.
    ///
    /// What is pinned until the next commit is free: no account holds it, and a write that needs it commits.
    fn free_bytes(&self) -> Result<u64> {
        let promised = self.allocation(&["data/bytes_may_use", "data/bytes_reserved"])?;
        Ok(host::free_bytes(&self.root)?.saturating_sub(promised))
    }

    /// The sum of some of the kernel's counters.
    fn allocation(&self, names: &[&str]) -> Result<u64> {
        names.iter().map(|name| host::read_number(self.statistics.join("allocation").join(name))).sum()
    }

    fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().step("measure the pool")?.len())
    }

    fn filesystem_size(&self) -> Result<u64> {
        let space = rustix::fs::fstatvfs(&self.root).step("measure the pool")?;
        Ok(space.f_blocks * space.f_frsize)
    }
}

pub fn allocate(file: &File, offset: u64, length: u64) -> Result<()> {
    let step = format_args!("reserve {} MiB for the pool", length / MIB);
    rustix::fs::fallocate(file, FallocateFlags::empty(), offset, length).step(step)?;
    file.sync_all().step(step)
}

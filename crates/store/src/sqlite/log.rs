//! SQLite's write-ahead log: syncing it, and copying it into the database.
//!
//! A commit only appends to the log, in the page cache. Left to itself, SQLite would also sync and
//! copy inside commits, while every other commit waits. Here both are done outside them.

use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::process;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rusqlite::Connection;
use rusqlite::Error::SqliteFailure;
use rusqlite::ffi::SQLITE_IOERR_FSYNC;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::witness::{Serials, Witness, copied_serial};
use super::{Fault, connection};

#[derive(Debug)]
pub(super) struct Log {
    pub page_bytes: u64,
    /// As of the last commit.
    pages: AtomicU64,
    /// The [serial number](super::witness) as of the last commit.
    pub serial: AtomicI32,
    pub witness: Witness,
    syncs_begun: AtomicU64,
    syncing: Mutex<()>,
    /// SQLite refuses a second checkpoint rather than queue it. Whoever holds this does not wait for the writer.
    copier: Mutex<Connection>,
    file: File,
    /// Closing any descriptor of the database releases all of the process's locks on it. So this one
    /// stays open until the connections have closed.
    database: File,
}

/// What a checkpoint does about readers that still use the log.
#[derive(Clone, Copy, Debug)]
pub(super) enum Checkpoint {
    /// It copies only as much as they allow.
    Yielding,
    /// It waits a while for them, so that the next commit starts the log afresh.
    Insistent,
}

impl Log {
    pub fn open(database: &Path) -> Result<Self, Fault> {
        let copier = connection::open(database, "PRAGMA synchronous = NORMAL")?;
        let page_bytes: u32 = copier.query_row("PRAGMA page_size", [], |row| row.get(0))?;
        // SQLite follows links before it names the log.
        let database = database.canonicalize()?;
        let mut name = database.clone().into_os_string();
        name.push("-wal");
        let file = File::open(name)?;
        // Syncing the log is of use only once its name is on the disk.
        File::open(database.parent().unwrap_or(&database))?.sync_all()?;
        let database = File::options().read(true).write(true).open(database)?;
        let copied = copied_serial(&database)?;
        Ok(Self {
            serial: AtomicI32::new(copier.query_row("PRAGMA user_version", [], |row| row.get(0))?),
            witness: Witness::new(Serials { synced: copied, copied }),
            page_bytes: page_bytes.into(),
            pages: AtomicU64::new(0),
            syncs_begun: AtomicU64::new(0),
            syncing: Mutex::new(()),
            copier: Mutex::new(copier),
            file,
            database,
        })
    }

    pub fn set_pages(&self, pages: u64) {
        self.pages.store(pages, Ordering::Relaxed);
    }

    /// How much has been written since the log last started afresh.
    pub fn used_bytes(&self) -> u64 {
        self.pages.load(Ordering::Relaxed) * self.page_bytes
    }

    /// The file keeps the spare room when the log starts afresh.
    pub fn file_bytes(&self) -> Result<u64, Fault> {
        Ok(self.file.metadata()?.len())
    }

    /// Makes every commit so far survive a power cut. If the log has started afresh since one of
    /// them, SQLite has synced that one in the database first.
    pub fn sync(&self) {
        let begun = self.syncs_begun.load(Ordering::SeqCst);
        let _turn = self.syncing.lock().unwrap_or_else(PoisonError::into_inner);
        // One that began while this one waited has done its work too.
        if self.syncs_begun.load(Ordering::SeqCst) != begun {
            return;
        }
        self.syncs_begun.fetch_add(1, Ordering::SeqCst);
        let serial = self.serial.load(Ordering::SeqCst);
        self.file.sync_data().unwrap_or_else(|error| give_up(&error));
        self.witness.update(|serials| serials.synced = serial);
    }

    /// Copies the log into the database, and tells whether all of it is there now.
    pub fn checkpoint(&self, kind: Checkpoint) -> Result<bool, Fault> {
        let sql = match kind {
            Checkpoint::Yielding => "PRAGMA wal_checkpoint(PASSIVE)",
            Checkpoint::Insistent => "PRAGMA wal_checkpoint(RESTART)",
        };
        let copier = self.copier.lock().unwrap_or_else(PoisonError::into_inner);
        let (busy, pages, copied): (bool, i64, i64) = match copier.query_row(sql, [], |row| row.try_into()) {
            Err(SqliteFailure(error, _)) if error.extended_code.get() == SQLITE_IOERR_FSYNC => {
                give_up(&error)
            }
            outcome => outcome?,
        };
        Ok(!busy && copied == pages)
    }

    /// Runs a commit that may grow the database to `bytes`, once the disk has promised that room.
    /// Were the disk to fill before the commit is copied, the log could never start afresh.
    pub fn with_room(&self, bytes: u64, commit: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        // A checkpoint in between would give the room back, as it trims the file.
        let _copier = self.copier.lock().unwrap_or_else(PoisonError::into_inner);
        let end = self.database.metadata()?.len();
        match fallocate(&self.database, FallocateFlags::KEEP_SIZE, end, bytes.saturating_sub(end).max(1)) {
            Ok(()) | Err(Errno::OPNOTSUPP) => commit(),
            Err(errno) => Err(Fault::Io(errno.into())),
        }
    }

    /// Does the bulk of a checkpoint while commits go on.
    pub fn copy_ahead(&self) -> Result<(), Fault> {
        // The second pass takes what was committed during the first.
        for _ in 0..2 {
            self.checkpoint(Checkpoint::Yielding)?;
            // SQLite leaves this to the checkpoint that reaches the log's end, which commits wait for.
            self.database.sync_data().unwrap_or_else(|error| give_up(&error));
        }
        Ok(())
    }
}

/// A failed sync ends the process. Its commits have taken effect, so their callers must not be told to undo
/// their work, and the kernel may have dropped the pages, so no later sync could be believed.
fn give_up(error: &dyn Display) -> ! {
    tracing::error!("could not sync the database, and cannot go on: {error}");
    process::abort()
}

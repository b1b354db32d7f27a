//! The one connection that writes.

use std::ffi::c_int;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rusqlite::hooks::Wal;
use rusqlite::{Connection, TransactionBehavior};

use super::log::{Checkpoint, Log};
use super::{Fault, connection, spare};
use crate::statement::Statement;

/// A log that starts afresh is cut back to the [spare] room, so that no old record lingers in its tail.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608";
/// If commits outrun the checkpointer, or readers keep it from finishing, commits wait at this length of the log.
const LOG_LIMIT: u64 = 128 * 1024 * 1024;
/// What to try in turn on a full disk, each with the settings that end it.
const ECONOMIES: [(&str, &str); 2] = [
    // A large statement keeps the old pages in a temporary file, which may be on the same disk.
    ("PRAGMA temp_store = MEMORY", "PRAGMA temp_store = DEFAULT"),
    // Even the whole log is too short. A large deletion fits if it does not zero the pages it frees.
    (
        "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST",
        "PRAGMA temp_store = DEFAULT; PRAGMA secure_delete = ON",
    ),
];

#[derive(Debug)]
pub(super) struct Writer {
    connection: Connection,
    log: Arc<Log>,
    /// The [serial number](super::witness) that the next commit is to have.
    serial: i32,
}

pub(super) fn connect(file: &Path) -> Result<Connection, Fault> {
    connection::open(file, SETTINGS)
}

impl Writer {
    pub fn new(mut connection: Connection, log: Arc<Log>) -> Result<Self, Fault> {
        // This takes the place of the hook with which SQLite checkpoints inside a commit.
        let watched = Arc::clone(&log);
        connection.wal_hook(Some(move |_: &mut Wal, pages: c_int| {
            watched.set_pages(pages.unsigned_abs().into());
            Ok(())
        }))?;
        let mut writer = Self { connection, serial: log.serial.load(Ordering::SeqCst), log };
        // If the last server ended on a failed sync, some of its log may be in the page cache alone.
        match writer.rewind_log(Checkpoint::Yielding) {
            Err(fault) if !fault.is_disk_full() => Err(fault),
            _ => Ok(writer),
        }
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn raise_serial(&mut self) {
        self.serial = self.serial.wrapping_add(1);
    }

    pub fn commit(&mut self, statements: &[Statement]) -> Result<(), Fault> {
        let before = self.log.used_bytes();
        self.commit_in_any_room(statements)?;
        // Once for each multiple of the limit, so that a reader that never ends does not delay every commit.
        if self.log.used_bytes() / LOG_LIMIT > before / LOG_LIMIT {
            match self.rewind_log(Checkpoint::Insistent) {
                Ok(true) => {}
                Ok(false) => tracing::warn!("the database's log grows, since a reader holds on to it"),
                Err(error) => tracing::error!("could not copy the database's log: {error}"),
            }
        }
        Ok(())
    }

    /// Copies what is left of the log and starts it afresh, unless readers prevent that.
    pub fn rewind_log(&mut self, kind: Checkpoint) -> Result<bool, Fault> {
        let copied = self.log.checkpoint(kind)?;
        if copied {
            self.log.witness.update(|serials| serials.copied = self.log.serial.load(Ordering::SeqCst));
            // So the log is never without a number that the database's own file lacks.
            self.raise_serial();
            // The next commit has to sync the log's new header. Let it be one that nobody asked for.
            self.transact(&spare::set_aside(0))?;
        }
        Ok(copied)
    }

    /// If the disk is full, this leaves the whole log free for the next attempt.
    fn attempt(&mut self, statements: &[Statement]) -> Result<(), Fault> {
        let outcome = self.transact(statements);
        if outcome.as_ref().is_err_and(Fault::is_disk_full) {
            self.log.checkpoint(Checkpoint::Insistent)?;
        }
        outcome
    }

    fn commit_in_any_room(&mut self, statements: &[Statement]) -> Result<(), Fault> {
        let mut outcome = self.attempt(statements);
        for (economy, usual) in ECONOMIES {
            if !outcome.as_ref().is_err_and(Fault::is_disk_full) {
                break;
            }
            self.connection.execute_batch(economy)?;
            outcome = self.attempt(statements);
            self.connection.execute_batch(usual)?;
        }
        outcome
    }

    /// Tries once, and leaves the log as it is.
    pub fn transact(&mut self, statements: &[Statement]) -> Result<(), Fault> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        statements.iter().try_for_each(|statement| connection::execute(&transaction, statement))?;
        if self.serial != self.log.serial.load(Ordering::SeqCst) {
            transaction.pragma_update(None, "user_version", self.serial)?;
        }
        transaction.commit()?;
        self.log.serial.store(self.serial, Ordering::SeqCst);
        Ok(())
    }
}

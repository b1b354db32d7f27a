//! The spare room that lets the writer go on when the disk is full.
//!
//! The room lies inside SQLite's own two files: free pages in the database, and a log that is
//! overwritten from its start after each checkpoint. A separate file to delete in need would not do.
//! Whatever filled the disk would take its blocks first, and if that was root, ext4 would keep them.

use std::sync::Arc;

use rusqlite::Connection;

use super::log::Log;
use super::{Fault, SqliteDatabase, on_blocking_pool};
use crate::statement::{Statement, Value};

/// The room in each file. That in the database is renewed once half has been used.
const SPARE_BYTES: u64 = 8 * 1024 * 1024;
/// More than SQLite adds to a value of that size.
const OVERHEAD_BYTES: u64 = SPARE_BYTES / 32;

impl SqliteDatabase {
    pub async fn renew_spare(&self) -> Result<(), Fault> {
        if has_spare(&*self.finders.lend().await, &self.log)? {
            return Ok(());
        }
        let mut writer = Arc::clone(&self.writer).lock_owned().await;
        let log = Arc::clone(&self.log);
        on_blocking_pool(move || {
            if has_spare(writer.connection(), &log)? {
                return Ok(());
            }
            let bytes =
                bytes_of(writer.connection(), &log, "PRAGMA page_count")? + SPARE_BYTES + OVERHEAD_BYTES;
            log.with_room(bytes, || writer.transact(&set_aside(SPARE_BYTES)))
        })
        .await
    }
}

/// Changes no record, and leaves at least `bytes` of free pages.
pub(super) fn set_aside(bytes: u64) -> [Statement; 2] {
    [
        Statement {
            sql: "INSERT INTO spare VALUES (zeroblob($1))".to_owned(),
            values: vec![Value::number(bytes)],
        },
        Statement { sql: "DELETE FROM spare".to_owned(), values: Vec::new() },
    ]
}

fn has_spare(connection: &Connection, log: &Log) -> Result<bool, Fault> {
    let free = bytes_of(connection, log, "PRAGMA freelist_count")?;
    Ok(free >= SPARE_BYTES / 2 && log.file_bytes()? >= SPARE_BYTES)
}

fn bytes_of(connection: &Connection, log: &Log, count_of_pages: &str) -> Result<u64, Fault> {
    let pages: u32 = connection.prepare_cached(count_of_pages)?.query_row([], |row| row.get(0))?;
    Ok(u64::from(pages) * log.page_bytes)
}

//! The spare room that lets the writer go on when the disk is full.
//!
//! The room lies inside SQLite's own two files: free pages in the database, and a log that is
//! overwritten from its start after each checkpoint. A separate file to delete in need would not do.
//! Whatever filled the disk would take its blocks first, and if that was root, ext4 would keep them.

use std::sync::Arc;

use rusqlite::Connection;

use super::log::{Checkpoint, Log};
use super::{Database, Fault, on_blocking_pool};
use crate::statement::{Statement, Value};

/// The room in each file. That in the database is renewed once half has been used.
const SPARE_BYTES: u64 = 8 * 1024 * 1024;

impl Database {
    pub async fn renew_spare(&self) -> Result<(), Fault> {
        if has_spare(&*self.finders.lend().await, &self.log)? {
            return Ok(());
        }
        let (writer, log) = (Arc::clone(&self.writer), Arc::clone(&self.log));
        let mut turn = Arc::clone(&writer).lock_owned().await;
        on_blocking_pool(move || {
            if has_spare(turn.connection(), &log)? {
                return Ok(());
            }
            turn.commit(&set_aside(SPARE_BYTES))?;
            drop(turn);
            // The new pages take their room in the database only when they are copied there.
            log.copy_ahead()?;
            writer.blocking_lock().rewind_log(Checkpoint::Insistent).map(drop)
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
    let free_pages: u32 =
        connection.prepare_cached("PRAGMA freelist_count")?.query_row([], |row| row.get(0))?;
    Ok(u64::from(free_pages) * log.page_bytes >= SPARE_BYTES / 2 && log.file_bytes()? >= SPARE_BYTES)
}

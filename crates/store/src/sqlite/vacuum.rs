//! Giving the pages of deleted records back to the host.

use std::path::Path;

use rusqlite::Connection;

use super::Fault;

/// The value of `PRAGMA auto_vacuum` under which pages can be given back.
const INCREMENTAL: u32 = 2;
/// The free pages that stay, which is twice the [spare](super::spare) room.
const KEPT_BYTES: u64 = 16 * 1024 * 1024;
/// Few enough that moving them holds up no commit for long.
const PAGES_AT_ONCE: u32 = 256;

/// Rewrites a database that was made without the means to shrink. That is put off while the disk lacks the room.
pub(super) fn enable(connection: &Connection, file: &Path) -> Result<(), Fault> {
    if number(connection, "PRAGMA auto_vacuum")? == u64::from(INCREMENTAL) {
        return Ok(());
    }
    let pages = number(connection, "PRAGMA page_count")? - number(connection, "PRAGMA freelist_count")?;
    let disk = rustix::fs::statvfs(file).map_err(std::io::Error::from)?;
    // For a temporary copy and the log, with as much again to spare.
    if disk.f_bavail.saturating_mul(disk.f_frsize) < 4 * pages * number(connection, "PRAGMA page_size")? {
        return Err(Fault::Io(std::io::ErrorKind::StorageFull.into()));
    }
    Ok(connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?)
}

/// Gives some pages back, and says whether there were any. The file shrinks at the next checkpoint.
pub(super) fn step(connection: &Connection) -> Result<bool, Fault> {
    let free = number(connection, "PRAGMA freelist_count")?;
    if free * number(connection, "PRAGMA page_size")? <= KEPT_BYTES {
        return Ok(false);
    }
    // It gives a row for each page, and goes only as far as those are read.
    connection.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(()))?;
    Ok(number(connection, "PRAGMA freelist_count")? < free)
}

fn number(connection: &Connection, pragma: &str) -> Result<u64, Fault> {
    Ok(connection.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0))?.into())
}

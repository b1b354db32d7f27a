//! The one connection that writes, and the spare room that lets it go on when the disk is full.
//!
//! The room lies inside SQLite's own two files: free pages in the database, and a log that is
//! overwritten from its start after each checkpoint. A separate file to delete in need would not do.
//! Whatever filled the disk would take its blocks first, and if that was root, ext4 would keep them.

use std::path::{Path, PathBuf};

use sqlx::any::AnyConnectOptions;
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Executor};

use crate::{Batch, Durability, Error, Store};

/// The room in each file. It is renewed once half has been used, and SQLite rewinds its log by itself
/// at about half too.
const SPARE_BYTES: u32 = 8 * 1024 * 1024;

const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL";
const REWIND_LOG: &str = "PRAGMA wal_checkpoint(RESTART)";
const FREE_BYTES: &str = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
/// `SQLITE_FULL` and `SQLITE_IOERR_SHMSIZE`.
const FULL_CODES: [&str; 2] = ["13", "4874"];

#[derive(Debug)]
pub(crate) struct Writer {
    pub connection: AnyConnection,
    options: AnyConnectOptions,
}

impl Writer {
    pub async fn connect(options: AnyConnectOptions) -> sqlx::Result<Self> {
        let mut connection = options.connect().await?;
        connection.execute(SETTINGS).await?;
        Ok(Self { connection, options })
    }

    pub async fn commit(&mut self, batch: Batch, durability: Durability) -> sqlx::Result<()> {
        for _ in 0..2 {
            match self.attempt(batch.clone(), durability).await {
                Err(error) if is_full(&error) => {}
                outcome => return outcome,
            }
        }
        // Even the whole log is too short. A large deletion fits if it does not zero the pages it frees.
        self.connection.execute("PRAGMA secure_delete = FAST").await?;
        let outcome = self.attempt(batch, durability).await;
        outcome.and(self.connection.execute(SETTINGS).await.map(drop))
    }

    /// If the disk is full, this leaves the whole log free for the next attempt.
    async fn attempt(&mut self, batch: Batch, durability: Durability) -> sqlx::Result<()> {
        let outcome = match durability {
            Durability::Process => batch.run(&mut self.connection).await,
            Durability::Disk => {
                self.connection.execute("PRAGMA synchronous = FULL").await?;
                let outcome = batch.run(&mut self.connection).await;
                outcome.and(self.connection.execute("PRAGMA synchronous = NORMAL").await.map(drop))
            }
        };
        if outcome.as_ref().is_err_and(is_full) {
            // SQLite has rolled back by itself, after which sqlx miscounts its open transactions.
            *self = Self::connect(self.options.clone()).await?;
            self.connection.execute(REWIND_LOG).await?;
        }
        outcome
    }
}

impl Store {
    /// Sets the spare room aside again if it has run low. Call it before adding records.
    pub async fn renew_spare(&self) -> Result<(), Error> {
        if self.has_spare().await? {
            return Ok(());
        }
        let mut writer = self.writer.lock().await;
        if !self.has_spare().await? {
            let fill = format!("INSERT INTO spare VALUES (zeroblob({SPARE_BYTES}))");
            let batch = Batch::new().statement(fill).statement("DELETE FROM spare".to_owned());
            writer.commit(batch, Durability::Process).await.map_err(Error::Write)?;
            writer.connection.execute(REWIND_LOG).await.map_err(Error::Write)?;
        }
        Ok(())
    }

    async fn has_spare(&self) -> Result<bool, Error> {
        let free = sqlx::query_scalar::<_, i64>(AssertSqlSafe(FREE_BYTES)).fetch_one(&self.readers).await;
        let free = free.map_err(|source| Error::Read { table: "the list of free pages", source })?;
        let log_is_long = self.log.metadata().is_ok_and(|log| log.len() >= SPARE_BYTES.into());
        Ok(log_is_long && free >= i64::from(SPARE_BYTES / 2))
    }
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Open(cause) | Self::Write(cause) if is_full(cause))
    }
}

pub(crate) fn log_of(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

fn is_full(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| FULL_CODES.contains(&code.as_ref()))
}

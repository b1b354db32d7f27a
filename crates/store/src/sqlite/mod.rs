//! The database, in SQLite.
//!
//! Waking another thread costs more than most statements do, so each kind of work goes no further
//! from its caller than it must:
//!
//! | Work | Runs on |
//! |---|---|
//! | [`SqliteDatabase::find`] | The caller's thread |
//! | A [`Durability::Process`] commit | The caller's thread, which hands its other tasks over meanwhile |
//! | [`SqliteDatabase::list`], and a [`Durability::Disk`] commit | The blocking pool |
//! | Checkpoints | A thread of their own |

mod checkpointer;
pub mod connection;
mod log;
pub mod migrate;
mod readers;
mod spare;
mod vacuum;
pub mod witness;
mod writer;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rusqlite::ErrorCode;
use rusqlite::ffi::{SQLITE_FULL, SQLITE_IOERR_SHMSIZE};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Mutex;
use tokio::task;

use self::checkpointer::WalCheckpointer;
use self::log::Log;
use self::readers::Readers;
use self::writer::Writer;
use crate::statement::{Row, Statement};
use crate::{Durability, Error, Fault};

impl Fault {
    pub(crate) fn is_disk_full(&self) -> bool {
        match self {
            Self::Sqlite(rusqlite::Error::SqliteFailure(error, _)) => {
                [SQLITE_FULL, SQLITE_IOERR_SHMSIZE].contains(&error.extended_code.get())
            }
            Self::Io(error) => error.kind() == io::ErrorKind::StorageFull,
            _ => false,
        }
    }

    pub(crate) fn is_corruption(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }
}

#[derive(Debug)]
pub(crate) struct SqliteDatabase {
    _checkpointer: WalCheckpointer,
    /// Apart from the listers, so that no number of slow lists holds up a lookup.
    finders: Arc<Readers>,
    listers: Arc<Readers>,
    /// SQLite has one writer at a time. Queueing here is fair, and quicker than its busy handler.
    writer: Arc<Mutex<Writer>>,
    /// Last, since it must outlive the connections.
    log: Arc<Log>,
}

impl SqliteDatabase {
    pub async fn open(file: &Path) -> Result<Self, Error> {
        let file = file.to_owned();
        on_blocking_pool(move || {
            let mut connection = writer::connect(&file).map_err(Error::Open)?;
            migrate::run(&mut connection)?;
            if let Err(error) = vacuum::enable(&connection, &file) {
                tracing::warn!("the database cannot shrink until a later start has rewritten it: {error}");
            }
            Self::around(connection, &file).map_err(Error::Open)
        })
        .await
    }

    /// Every descriptor is opened now and kept, so that the server's count of them is steady.
    fn around(connection: rusqlite::Connection, file: &Path) -> Result<Self, Fault> {
        let log = Arc::new(Log::open(file)?);
        let writer = Arc::new(Mutex::new(Writer::new(connection, Arc::clone(&log))?));
        // The last server may have ended between a commit and its sync, and start-up acts on what it reads.
        log.sync();
        Ok(Self {
            finders: Readers::open(file)?,
            listers: Readers::open(file)?,
            _checkpointer: WalCheckpointer::start(Arc::clone(&writer), Arc::clone(&log))?,
            writer,
            log,
        })
    }

    pub fn witness_to(&self, file: &'static File) {
        self.log.witness.write_to(file);
    }

    pub async fn sync(&self) {
        let log = Arc::clone(&self.log);
        on_blocking_pool(move || log.sync()).await;
    }

    /// The row, if any, of a query that an index answers at once.
    pub async fn find(&self, table: &'static str, statement: Statement) -> Result<Option<Row>, Error> {
        Ok(connection::query(&*self.finders.lend().await, table, &statement, Ok)?.pop())
    }

    /// The rows of a query that may take any time, each passed through `decode`.
    pub async fn list<T: Send + 'static>(
        &self,
        table: &'static str,
        statement: Statement,
        decode: fn(Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let reader = self.listers.lend().await;
        on_blocking_pool(move || connection::query(&reader, table, &statement, decode)).await
    }

    /// Runs the statements as one transaction and, if it commits, calls `then`. Once its turn has
    /// come, all of that happens whether or not the caller still waits.
    pub async fn commit(
        &self,
        statements: Vec<Statement>,
        durability: Durability,
        then: impl FnOnce() + Send + 'static,
    ) -> Result<(), Fault> {
        let mut writer = Arc::clone(&self.writer).lock_owned().await;
        let log = Arc::clone(&self.log);
        let commit = move || {
            if durability == Durability::Disk {
                writer.raise_serial();
            }
            writer.commit(&statements)?;
            drop(writer);
            if durability == Durability::Disk {
                log.sync();
            }
            then();
            Ok(())
        };
        // Even a write to the page cache can wait for a busy disk, so the runtime is always told.
        // It can hand over a thread's other tasks, but not the other futures of a `block_on`.
        let in_task =
            task::try_id().is_some() && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        if durability == Durability::Process && in_task {
            task::block_in_place(commit)
        } else {
            on_blocking_pool(commit).await
        }
    }
}

async fn on_blocking_pool<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    crate::joined(task::spawn_blocking(work)).await
}

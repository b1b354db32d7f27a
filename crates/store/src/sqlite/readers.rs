//! A fixed set of connections that only read.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::{Fault, connection};

const READERS: usize = 4;

#[derive(Debug)]
pub(super) struct Readers {
    /// A stack, so that the connection with the warmest caches is lent first.
    idle: Mutex<Vec<Connection>>,
    /// One for each idle connection.
    permits: Semaphore,
}

/// A connection that goes back when this is dropped.
pub(super) struct Reader {
    connection: Option<Connection>,
    home: Arc<Readers>,
}

impl Readers {
    pub fn open(file: &Path) -> Result<Arc<Self>, Fault> {
        let connections = (0..READERS).map(|_| connection::open(file, "PRAGMA query_only = ON"));
        let idle = Mutex::new(connections.collect::<Result<_, _>>()?);
        Ok(Arc::new(Self { idle, permits: Semaphore::new(READERS) }))
    }

    pub async fn lend(self: &Arc<Self>) -> Reader {
        self.permits.acquire().await.expect("the semaphore is never closed").forget();
        Reader { connection: self.idle().pop(), home: Arc::clone(self) }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Deref for Reader {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("a permit stands for an idle connection")
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.home.idle().extend(self.connection.take());
        self.home.permits.add_permits(1);
    }
}

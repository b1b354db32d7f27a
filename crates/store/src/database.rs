//! The one seam between the queries and the two databases.

use crate::statement::{Row, Statement};
use crate::{Error, Fault, postgres, sqlite};

#[derive(Debug)]
pub(crate) enum Database {
    Sqlite(sqlite::SqliteDatabase),
    Postgres(postgres::PostgresDatabase),
}

impl Database {
    /// The row, if any, of a query that an index answers at once.
    pub async fn find(&self, table: &'static str, statement: Statement) -> Result<Option<Row>, Error> {
        match self {
            Self::Sqlite(database) => database.find(table, statement).await,
            Self::Postgres(database) => Ok(database.query(table, statement).await?.pop()),
        }
    }

    /// The rows of a query that may take any time, each passed through `decode`.
    pub async fn list<T: Send + 'static>(
        &self,
        table: &'static str,
        statement: Statement,
        decode: fn(Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        match self {
            Self::Sqlite(database) => database.list(table, statement, decode).await,
            Self::Postgres(database) => {
                database.query(table, statement).await?.into_iter().map(decode).collect()
            }
        }
    }

    /// Makes all that has been read so far outlast a power cut. In PostgreSQL it does already.
    pub async fn sync(&self) {
        if let Self::Sqlite(database) = self {
            database.sync().await;
        }
    }

    pub fn cluster(&self) -> Result<&postgres::PostgresDatabase, Error> {
        match self {
            Self::Sqlite(_) => Err(Error::Open(Fault::NoCluster)),
            Self::Postgres(database) => Ok(database),
        }
    }
}

//! Why the store did not do as it was asked.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not open the database")]
    Open(#[source] Fault),
    #[error("the database has schema version {0}, which is newer than this release; upgrade Forkyard")]
    Newer(i64),
    #[error("the database's migration {0} is not the one that this release has")]
    Diverged(i64),
    #[error("the database's file is older than the log beside it")]
    ForeignLog,
    #[error("could not migrate the database")]
    Migrate(#[source] Fault),
    #[error("could not read from {table}")]
    Read { table: &'static str, source: Fault },
    #[error("could not write to the database")]
    Write(#[source] Fault),
    #[error("a record in {table} is unreadable")]
    Decode { table: &'static str, source: serde_json::Error },
    #[error("the cursor is not one that this list gave out")]
    Cursor,
    #[error("could not load the sealing key")]
    SealingKey(#[source] std::io::Error),
    #[error("a sealed value does not open with this server's sealing key")]
    Unseal,
    #[error("the database belongs to a cluster with another key; give every node the same --cluster-key")]
    OtherCluster,
    #[error("a cluster has already started in that database; move into an empty one")]
    InUse,
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Open(cause) | Self::Write(cause) if cause.is_disk_full())
    }

    pub fn is_corruption(&self) -> bool {
        match self {
            Self::Open(cause)
            | Self::Migrate(cause)
            | Self::Write(cause)
            | Self::Read { source: cause, .. } => cause.is_corruption(),
            other => matches!(other, Self::Decode { .. } | Self::ForeignLog),
        }
    }
}

/// Why the database did not do as it was asked.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Postgres(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a column does not have the type that its query expects")]
    Mistyped,
    #[error("its encoding is {0}; create it with the encoding UTF8")]
    Encoding(String),
    #[error("this node has no lease")]
    NoLease,
    #[error("only a cluster's database can do that")]
    NoCluster,
}

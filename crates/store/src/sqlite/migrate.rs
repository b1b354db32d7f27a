//! Bringing the schema up to date.

use aws_lc_rs::digest::{Digest, SHA384, digest};
use rusqlite::{Connection, TransactionBehavior};

use crate::Error;

macro_rules! migrations {
    ($($name:literal),* $(,)?) => {
        [$(Migration { name: $name, sql: include_str!(concat!("../../migrations/", $name, ".sql")) }),*]
    };
}

/// The first is version 1.
const MIGRATIONS: &[Migration] = &migrations![
    "0001_records",
    "0002_state",
    "0003_drives",
    "0004_egress",
    "0005_teams",
    "0006_previews",
    "0007_interventions",
    "0008_pulls",
    "0009_record",
    "0010_families",
    "0011_indexes",
];

/// The table's name and shape are part of the format: by it every release knows a schema that is too new.
const HISTORY: &str = "CREATE TABLE IF NOT EXISTS _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
)";

struct Migration {
    name: &'static str,
    sql: &'static str,
}

struct Applied {
    version: i64,
    success: bool,
    checksum: Vec<u8>,
}

/// Changes nothing unless the database's history is a beginning of this release's.
pub(super) fn run(connection: &mut Connection) -> Result<(), Error> {
    let failed = |error: rusqlite::Error| Error::Migrate(error.into());
    let history = history(connection).map_err(failed)?;
    let mut known = (1..).zip(MIGRATIONS);
    for applied in history {
        let (version, migration) = known.next().ok_or(Error::Newer(applied.version))?;
        if applied.version != version || !applied.success || applied.checksum != migration.checksum().as_ref()
        {
            return Err(Error::Diverged(version));
        }
    }
    known.try_for_each(|(version, migration)| migration.apply(version, connection)).map_err(failed)
}

fn history(connection: &Connection) -> rusqlite::Result<Vec<Applied>> {
    connection.execute_batch(HISTORY)?;
    connection
        .prepare("SELECT version, success, checksum FROM _sqlx_migrations ORDER BY version")?
        .query_map([], |row| {
            Ok(Applied { version: row.get(0)?, success: row.get(1)?, checksum: row.get(2)? })
        })?
        .collect()
}

impl Migration {
    fn checksum(&self) -> Digest {
        digest(&SHA384, self.sql.as_bytes())
    }

    fn apply(&self, version: i64, connection: &mut Connection) -> rusqlite::Result<()> {
        let description = self.name.split_once('_').map_or(self.name, |(_, description)| description);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(self.sql)?;
        transaction.execute(
            "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
            VALUES (?, ?, TRUE, ?, -1)",
            (version, description, self.checksum().as_ref()),
        )?;
        transaction.commit()
    }
}

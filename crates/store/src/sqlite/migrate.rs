//! Bringing the schema up to date.

use rusqlite::{Connection, TransactionBehavior};

use crate::Error;
use crate::migration::{self, Applied, Migration, migrations};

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
    "0012_claims",
    "0013_identity",
    "0014_storage",
    "0015_clock",
];

/// The table's name and shape are part of the format: by it every release knows a schema that is too new.
pub const HISTORY_TABLE: &str = "_sqlx_migrations";
const HISTORY: &str = "CREATE TABLE IF NOT EXISTS _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
)";

/// Changes nothing unless the database's history is a beginning of this release's.
pub(super) fn run(connection: &mut Connection) -> Result<(), Error> {
    connection.execute_batch(HISTORY).map_err(failed)?;
    let due = due(connection)?;
    due.into_iter().try_for_each(|(version, migration)| migration.apply(version, connection)).map_err(failed)
}

pub fn due(connection: &Connection) -> Result<Vec<(i64, &'static Migration)>, Error> {
    migration::due(MIGRATIONS, history(connection).map_err(failed)?)
}

fn failed(error: rusqlite::Error) -> Error {
    Error::Migrate(error.into())
}

fn history(connection: &Connection) -> rusqlite::Result<Vec<Applied>> {
    connection
        .prepare("SELECT version, success, checksum FROM _sqlx_migrations ORDER BY version")?
        .query_map([], |row| {
            Ok(Applied { version: row.get(0)?, success: row.get(1)?, checksum: row.get(2)? })
        })?
        .collect()
}

impl Migration {
    fn apply(&self, version: i64, connection: &mut Connection) -> rusqlite::Result<()> {
        let description = self.name.split_once('_').map_or(self.name, |(_, description)| description);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(self.sql)?;
        transaction.execute(
            "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
            VALUES (?, ?, TRUE, ?, -1)",
            (version, description, self.checksum()),
        )?;
        transaction.commit()
    }
}

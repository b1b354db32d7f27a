//! Bringing the schema up to date. Nodes that start together take turns.

use super::PostgresConnection;
use crate::migration::{self, Applied, Migration, migrations};
use crate::{Error, Fault};

const MIGRATIONS: &[Migration] = &migrations![
    "postgres/0001_records",
    "postgres/0002_cluster",
    "postgres/0003_storage",
    "postgres/0004_bucket",
    "postgres/0005_clock",
];

/// The table's name and shape are part of the format: by it every release knows a schema that is too new.
const HISTORY: &str = "SELECT pg_advisory_xact_lock(hashtextextended('migrations', 0));
    CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, checksum BYTEA NOT NULL)";

pub(super) async fn run(connection: &mut PostgresConnection) -> Result<(), Error> {
    let failed = |error| Error::Migrate(Fault::Postgres(error));
    let transaction = connection.client.transaction().await.map_err(failed)?;
    transaction.batch_execute(HISTORY).await.map_err(failed)?;
    let rows = transaction.query("SELECT version, checksum FROM migrations ORDER BY version", &[]).await;
    let applied =
        |row: tokio_postgres::Row| Applied { version: row.get(0), success: true, checksum: row.get(1) };
    let history = rows.map_err(failed)?.into_iter().map(applied).collect();
    for (version, migration) in migration::due(MIGRATIONS, history)? {
        transaction.batch_execute(migration.sql).await.map_err(failed)?;
        let checksum = migration.checksum();
        let noted =
            transaction.execute("INSERT INTO migrations VALUES ($1, $2)", &[&version, &checksum]).await;
        noted.map_err(failed)?;
    }
    transaction.commit().await.map_err(failed)
}

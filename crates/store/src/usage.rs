//! How much storage projects use, as far as the database knows. Its own triggers count the records.

use std::collections::HashMap;

use forkyard_model::{ProjectId, SessionId};

use crate::statement::{Row, Statement, Value};
use crate::{Batch, Error, ImageRecord, Store};

const TABLE: &str = "record_bytes";

impl Store {
    /// What each project's rows take.
    pub async fn record_bytes(&self) -> Result<HashMap<ProjectId, u64>, Error> {
        let sql = "SELECT '\"' || project || '\"', CAST(sum(bytes) AS BIGINT) FROM record_bytes
            GROUP BY project HAVING sum(bytes) > 0";
        let decode = |row: Row| Ok((row.record(0)?, row.number(1)?));
        Ok(self.database.list(TABLE, Statement::new(sql, []), decode).await?.into_iter().collect())
    }

    /// The same for one.
    pub async fn record_bytes_of(&self, project: &ProjectId) -> Result<u64, Error> {
        let sql =
            "SELECT CAST(sum(bytes) AS BIGINT) FROM record_bytes WHERE project = $1 HAVING sum(bytes) > 0";
        let row = self.database.find(TABLE, Statement::new(sql, [Value::text(project)])).await?;
        row.map_or(Ok(0), |row| row.number(0))
    }

    /// What the images that a project's pulls unpacked count for.
    pub async fn image_bytes_of(&self, project: &ProjectId) -> Result<u64, Error> {
        let mentioning = self.select::<ImageRecord>().filter("instr(record, ?) > 0", [Value::text(project)]);
        let charges = mentioning.all().await?.into_iter().filter_map(|image| image.charge);
        Ok(charges.filter(|charge| charge.project == *project).map(|charge| charge.bytes).sum())
    }

    /// In a cluster: what a project's layers hold, and what its unfinished sessions have written.
    ///
    /// A snapshot's layer counts for what it adds to the one beneath it, and for as long as another builds on it.
    pub async fn cluster_bytes(&self, project: &ProjectId) -> Result<u64, Error> {
        let sql = "SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM (
            SELECT GREATEST(
                (layers.record::json ->> 'bytes')::NUMERIC - COALESCE((beneath.record::json ->> 'bytes')::NUMERIC, 0),
                (layers.record::json -> 'stored' ->> 'size')::NUMERIC, 0)
                + COALESCE((layers.record::json -> 'content' -> 'Snapshot' ->> 'memory_bytes')::NUMERIC, 0) AS bytes
            FROM snapshots JOIN layers USING (id) LEFT JOIN layers AS beneath
                ON beneath.id = CASE layers.node WHEN '' THEN NULLIF(layers.base, layers.id) ELSE parent END
            WHERE snapshots.project = $1 AND (deleted = 0
                OR EXISTS (SELECT FROM layers AS above WHERE above.base = layers.id AND above.id <> layers.id))
            UNION ALL SELECT (record::json ->> 'bytes')::NUMERIC FROM layers
            WHERE id IN (SELECT version FROM drives WHERE project = $1)
            UNION ALL SELECT (layers.record::json ->> 'bytes')::NUMERIC FROM layers JOIN sessions USING (id)
            WHERE layers.project = $1 AND layers.project <> ''
            UNION ALL SELECT bytes FROM session_bytes JOIN sessions ON id = session
            WHERE project = $1 AND stopped_at = 0) AS parts";
        let row = self.database.find("layers", Statement::new(sql, [Value::text(project)])).await?;
        row.map_or(Ok(0), |row| row.number(0))
    }
}

impl Batch {
    /// In a cluster: notes what a session has written so far.
    pub fn session_bytes(self, session: &SessionId, bytes: u64) -> Self {
        let sql = "INSERT INTO session_bytes SELECT id, $2 FROM sessions WHERE id = $1 FOR KEY SHARE
            ON CONFLICT (session) DO UPDATE SET bytes = excluded.bytes";
        self.with(Statement::new(sql, [Value::text(session), Value::number(bytes)]))
    }

    /// In a cluster: replaces the changes to each project's records by their sum.
    pub fn fold_record_bytes(self) -> Self {
        let sql = "WITH changes AS (DELETE FROM record_bytes WHERE project IN
                (SELECT project FROM record_bytes GROUP BY project HAVING count(*) > 1) RETURNING project, bytes)
            INSERT INTO record_bytes SELECT project, sum(bytes) FROM changes GROUP BY project";
        self.with(Statement::turn_at(TABLE)).with(Statement::new(sql, []))
    }
}

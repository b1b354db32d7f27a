//! Copying a single server's records into a new cluster's database.

use super::{SEALING_KEY, sealed_key};
use crate::postgres::PostgresConnection;
use crate::statement::{Statement, Value};
use crate::{Batch, Error, Fault, Sealer, SigningKeyRecord, Store};

const ROWS_AT_ONCE: u32 = 500;
/// Every table that both databases have, after those that it refers to, with its primary key.
const TABLES: [(&str, &str); 26] = [
    ("teams", "id"),
    ("projects", "id"),
    ("keys", "id"),
    ("images", "id"),
    ("image_names", "id"),
    ("pulled_images", "id"),
    ("registry_logins", "id"),
    ("sandboxes", "id"),
    ("sessions", "id"),
    ("starts", "id"),
    ("commands", "id"),
    ("interventions", "id"),
    ("snapshots", "id"),
    ("templates", "id"),
    ("receipts", "id"),
    ("drives", "id"),
    ("writers", "id"),
    ("ceilings", "id"),
    ("secrets", "id"),
    ("signing_keys", "id"),
    ("clock", "id"),
    ("events", "project, id"),
    ("event_horizons", "project"),
    ("webhooks", "id"),
    ("deliveries", "id"),
    ("audit", "id"),
];

impl Store {
    /// Refuses a database in which a node has started.
    pub async fn require_unused(&self) -> Result<(), Error> {
        self.get::<SigningKeyRecord>(SEALING_KEY).await?.map_or(Ok(()), |_| Err(Error::InUse))
    }

    /// Fills `cluster` with all of these records and then `more`, or with nothing. Neither may be in use.
    /// `sealer` becomes the cluster's, under `outer`.
    pub async fn relocate(
        &self,
        cluster: &Self,
        [outer, sealer]: [&Sealer; 2],
        more: Batch,
    ) -> Result<(), Error> {
        let key = [Value::text(SEALING_KEY), Value::json(&sealed_key(outer, sealer))];
        // The key goes first and by a plain insertion, so that a node that has started meanwhile fails this.
        let opening = [
            Statement::new("BEGIN", []),
            Statement::new("SET LOCAL idle_in_transaction_session_timeout = 0", []),
            Statement::new("INSERT INTO signing_keys VALUES ($1, $2)", key),
        ];
        let fill = async |connection: &mut PostgresConnection| {
            connection.pipeline(opening.iter().collect()).await?;
            for (table, key) in TABLES {
                self.copy_table(table, key, connection).await?;
            }
            for statements in more.statements.chunks(ROWS_AT_ONCE as usize) {
                connection.pipeline(statements.iter().collect()).await?;
            }
            connection.pipeline(vec![&Statement::new("COMMIT", [])]).await
        };
        cluster.database.cluster()?.on_lease_connection(fill).await.map_err(Error::Write)
    }

    /// In the order of the key, whose columns are read first so that each page can begin after the last.
    async fn copy_table(
        &self,
        table: &'static str,
        key: &str,
        connection: &mut PostgresConnection,
    ) -> Result<(), Fault> {
        let read = async |sql: &str, values: Vec<Value>| {
            let rows = self.database.list(table, Statement::new(sql, values), |row| Ok(row.values)).await;
            rows.map_err(std::io::Error::other)
        };
        let named =
            read("SELECT group_concat(name), count(*) FROM pragma_table_info($1)", vec![Value::text(table)]);
        let named = named.await?.concat();
        let [Value::Text(columns), Value::Number(count)] = named.as_slice() else {
            return Err(Fault::Mistyped);
        };
        let places = |count: i64| (1..=count).map(|place| format!("${place}")).collect::<Vec<_>>().join(", ");
        let insertion = format!("INSERT INTO {table} ({columns}) VALUES ({})", places(*count));
        let mut position = vec![Value::text(""); key.split(',').count()];
        let after = places(position.len().try_into().or(Err(Fault::Mistyped))?);
        let page = format!(
            "SELECT {key}, {columns} FROM {table} WHERE ({key}) > ({after}) ORDER BY {key} LIMIT {ROWS_AT_ONCE}"
        );
        loop {
            let mut insertions = Vec::new();
            for mut row in read(&page, position.clone()).await? {
                insertions.push(Statement::new(&insertion, row.split_off(position.len())));
                position = row;
            }
            if insertions.is_empty() {
                return Ok(());
            }
            connection.pipeline(insertions.iter().collect()).await?;
        }
    }
}

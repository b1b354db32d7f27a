//! What tells a cluster's database from a copy of it: where it is, and the generations that it has issued.

use crate::statement::{Statement, Value};
use crate::{Error, Store, random_hex};

const TABLE: &str = "generations";
/// How many are kept from before the one that the bucket has, for a node that read the bucket a while ago.
const KEPT: u32 = 1000;

impl Store {
    /// Whether this database was restored from a dump, or made from another, and has adopted no bucket since.
    pub async fn is_copy(&self) -> Result<bool, Error> {
        let statement = Statement::new("SELECT id FROM identity WHERE place <> current_place()", []);
        Ok(self.database.find("identity", statement).await?.is_some())
    }

    pub async fn has_generation(&self, id: &str) -> Result<bool, Error> {
        let statement = Statement::new("SELECT id FROM generations WHERE id = $1", [Value::text(id)]);
        Ok(self.database.find(TABLE, statement).await?.is_some())
    }

    /// Issues the generation that is to follow `last`. It needs no lease.
    pub async fn next_generation(&self, last: &str) -> Result<String, Error> {
        let sql = "WITH forgotten AS (
                DELETE FROM generations WHERE position < (SELECT position FROM generations WHERE id = $2) - $3)
            INSERT INTO generations (id) VALUES ($1) ON CONFLICT DO NOTHING";
        let id = random_hex::<16>();
        let statement = Statement::new(sql, [Value::text(&id), Value::text(last), Value::number(KEPT)]);
        self.database.cluster()?.query(TABLE, statement).await.map(|_| id)
    }

    /// Stands for the last time that this database adopted the bucket, or is 0.
    pub async fn adoption(&self) -> Result<u64, Error> {
        let row = self.database.find("identity", Statement::new("SELECT adoption FROM identity", [])).await?;
        row.map_or(Ok(0), |row| row.number(0))
    }

    /// Makes this the original, and the bucket's generation its own. It needs no lease.
    pub async fn adopt_generation(&self, id: &str) -> Result<(), Error> {
        let sql =
            "WITH settled AS (UPDATE identity SET place = current_place(), adoption = 1 + random() * 2 ^ 52)
            INSERT INTO generations (id) VALUES ($1) ON CONFLICT DO NOTHING";
        self.database.cluster()?.query(TABLE, Statement::new(sql, [Value::text(id)])).await.map(drop)
    }
}

//! Locks between nodes. One lasts no longer than its holder's lease, and nor does the right to commit.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};

use crate::statement::{Statement, Value};
use crate::{Store, postgres, random_hex};

const TABLE: &str = "locks";
/// Well within what an entry of an index can hold.
const LONGEST_KEY: usize = 512;
/// The pause between two tries doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Keeps other nodes from a key until it is dropped. It does not keep out its own node.
#[derive(Debug)]
pub struct Claim(Option<LockRow>);

#[derive(Debug)]
struct LockRow {
    database: postgres::PostgresDatabase,
    key_and_holder: [Value; 2],
}

impl Store {
    /// Without other nodes, `key` is not even called.
    pub async fn claim(&self, key: impl Fn() -> String, exclusive: bool) -> Claim {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(claim) = self.try_claim(&key, exclusive).await {
                return claim;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    pub async fn try_claim(&self, key: impl Fn() -> String, exclusive: bool) -> Option<Claim> {
        let Ok(database) = self.database.cluster().cloned() else { return Some(Claim(None)) };
        let key_and_holder = [Value::Text(shortened(key())), Value::Text(random_hex::<12>())];
        let values = key_and_holder.iter().cloned().chain([database.term(), Value::number(exclusive)]);
        let tried = database.query(TABLE, Statement::new("SELECT try_lock($1, $2, $3, $4)", values));
        // A task of its own, so that a lock whose caller has gone meanwhile is given back.
        let attempt = tokio::spawn(async move {
            let granted = tried.await.and_then(|rows| rows.first().map_or(Ok(0), |row| row.number(0)));
            let granted = granted.inspect_err(|error| tracing::warn!("could not take a lock: {error:?}"));
            (granted.ok()? == 1).then(|| Claim(Some(LockRow { database, key_and_holder })))
        });
        crate::joined(attempt).await
    }
}

fn shortened(key: String) -> String {
    if key.len() > LONGEST_KEY { hex::encode(digest(&SHA256, key.as_bytes())) } else { key }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(LockRow { database, key_and_holder }) = self.0.take() {
            let release = Statement::new("DELETE FROM locks WHERE key = $1 AND holder = $2", key_and_holder);
            // It is carried through without being awaited.
            drop(database.query(TABLE, release));
        }
    }
}

//! Removing any number of rows, in commits so small that no other waits long for its turn.

use forkyard_model::WebhookId;

use crate::statement::{Row, Statement, Value};
use crate::{Batch, Durability, Error, SandboxRecord, Store};

const ROWS_AT_ONCE: usize = 200;
/// A commit ends with the row that passes this. It must fit in the room that a full disk leaves the log.
const BYTES_AT_ONCE: u64 = 1024 * 1024;

impl Store {
    /// Removes a sandbox's commands and earlier sessions, unless they are few enough to go in one commit with it.
    pub async fn prune_sandbox(&self, sandbox: &SandboxRecord) -> Result<(), Error> {
        let own = "session IN (SELECT id FROM sessions WHERE sandbox = $1)";
        for table in ["commands", "interventions"] {
            self.prune(table, own, &[Value::text(&sandbox.id)], Rest::Left).await?;
        }
        let ids = [Value::text(&sandbox.id), Value::text(&sandbox.current_session)];
        self.prune("sessions", "sandbox = $1 AND id <> $2", &ids, Rest::Left).await
    }

    /// The same for a webhook's deliveries.
    pub async fn prune_webhook(&self, webhook: &WebhookId) -> Result<(), Error> {
        // A webhook's worker carries on from the last one, so that must stay.
        let earlier = "webhook = $1 AND event < (SELECT max(event) FROM deliveries WHERE webhook = $1)";
        self.prune("deliveries", earlier, &[Value::text(webhook)], Rest::Left).await
    }

    pub async fn remove_receipts_before(&self, time: u64) -> Result<(), Error> {
        self.prune("receipts", "created_at < $1", &[Value::number(time)], Rest::Removed).await
    }

    pub async fn remove_starts_before(&self, time: u64) -> Result<(), Error> {
        self.prune("starts", "booting = 0 AND created_at < $1", &[Value::number(time)], Rest::Removed).await
    }

    async fn prune(
        &self,
        table: &'static str,
        condition: &str,
        values: &[Value],
        rest: Rest,
    ) -> Result<(), Error> {
        let next = format!(
            "SELECT id, CAST(octet_length(record) AS BIGINT) FROM {table} WHERE {condition} LIMIT {ROWS_AT_ONCE}"
        );
        let removal = format!("DELETE FROM {table} WHERE id = $1");
        let decode = |mut row: Row| Ok((row.number(1)?, row.values.swap_remove(0)));
        loop {
            let rows = self.database.list(table, Statement::new(&next, values.to_vec()), decode).await?;
            let (mut batch, mut bytes) = (Batch::new(), 0);
            for (size, id) in rows {
                (batch, bytes) = (batch.with(Statement::new(&removal, [id])), bytes + size);
                if bytes >= BYTES_AT_ONCE {
                    break;
                }
            }
            let is_last = batch.statements.len() < ROWS_AT_ONCE && bytes < BYTES_AT_ONCE;
            if !is_last || (rest == Rest::Removed && bytes > 0) {
                self.commit(batch, Durability::Process).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

/// What becomes of the last rows, which do not fill a commit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Left,
    Removed,
}

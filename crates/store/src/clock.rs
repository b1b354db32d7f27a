//! What the server last saw of the clock, by which it tells a leap in time.

use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Batch, Error, Record, Store};

const ID: &str = "clock";

/// All of it is in seconds. It is among the records so that it is backed up and restored with them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClockRecord {
    pub seen_at: i64,
    /// Those whose grace has not ended, oldest first.
    pub leaps: Vec<Leap>,
    /// The host's epoch, and when that host booted by its clock as it was then.
    pub boot: Option<(String, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leap {
    pub landed_at: i64,
    /// Negative if the clock went back.
    pub length: i64,
    /// Counted only while a server runs.
    pub grace_left: u64,
}

impl Record for ClockRecord {
    const TABLE: &'static str = "clock";
    type Id = str;

    fn id(&self) -> &str {
        ID
    }
}

impl Store {
    pub async fn clock(&self) -> Result<Option<ClockRecord>, Error> {
        self.get(ID).await
    }

    /// When the newest session, snapshot or audit entry was made, in milliseconds.
    pub async fn last_activity(&self) -> Result<Option<u64>, Error> {
        let sql = "SELECT CAST(COALESCE(max(at), 0) AS BIGINT) FROM (SELECT max(at) AS at FROM audit
            UNION ALL SELECT max(created_at) FROM sessions UNION ALL SELECT max(created_at) FROM snapshots) AS times";
        let mut times = self.database.list("sessions", Statement::new(sql, []), |row| row.number(0)).await?;
        Ok(times.pop().filter(|time| *time != 0))
    }
}

impl Batch {
    pub fn remove_starts_after(self, time: u64) -> Self {
        let sql = "DELETE FROM starts WHERE booting = 0 AND created_at > $1";
        self.with(Statement::new(sql, [Value::number(time)]))
    }
}

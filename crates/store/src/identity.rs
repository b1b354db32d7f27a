//! What ties a single server's records to its pools.

use std::collections::{BTreeSet, HashSet};

use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::Stamp;
use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Batch, Durability, Error, Record, Store};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IdentityRecord {
    /// What both pools have. Absent until they first have one.
    pub stamp: Option<Stamp>,
    /// What the pools are being given, so that each may have either.
    pub next: Option<Stamp>,
    /// Volumes that records name and the pools lack, which the operator has chosen to do without.
    pub lost: BTreeSet<VolumeId>,
}

impl Record for IdentityRecord {
    const TABLE: &'static str = "identity";
    type Id = str;

    fn id(&self) -> &str {
        "pools"
    }
}

impl Batch {
    /// Notes that a volume is about to be made or deleted, so that start-up may delete it if it has no record.
    pub fn unclaim(self, volume: &VolumeId, now: u64) -> Self {
        let sql =
            "INSERT INTO unclaimed_volumes VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET created_at = $2";
        self.with(Statement::new(sql, [Value::text(volume.as_str()), Value::number(now)]))
    }
}

impl Store {
    pub async fn forget_unclaimed_before(&self, time: u64) -> Result<(), Error> {
        let removal =
            Statement::new("DELETE FROM unclaimed_volumes WHERE created_at < $1", [Value::number(time)]);
        self.commit(Batch::new().with(removal), Durability::Process).await
    }

    pub async fn unclaimed_volumes(&self) -> Result<HashSet<VolumeId>, Error> {
        let query = Statement::new("SELECT json_quote(id) FROM unclaimed_volumes", []);
        Ok(self.database.list("unclaimed_volumes", query, |row| row.record(0)).await?.into_iter().collect())
    }
}

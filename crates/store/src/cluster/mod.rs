//! What only a cluster keeps. It is all in PostgreSQL.

mod generation;
mod layer;
mod lease;
mod lock;
mod notice;
mod relocate;

pub use self::layer::{Content, LayerRecord, Stored};
pub use self::lease::NodeRecord;
pub use self::lock::Claim;
pub use self::notice::{Notice, NoticeId};
use crate::statement::{Statement, Value};
use crate::{Error, Sealer, SigningKeyRecord, Store};

const SEALING_KEY: &str = "sealing-key";

impl Store {
    pub async fn cluster_id(&self) -> Result<String, Error> {
        let statement = Statement::new("SELECT to_json(id)::TEXT FROM identity", []);
        let ids: Vec<String> = self.database.list("identity", statement, |row| row.record(0)).await?;
        Ok(ids.concat())
    }

    /// The cluster's sealer, whose key is on record sealed by `outer`. The first node to ask makes it.
    pub async fn cluster_sealer(&self, outer: &Sealer) -> Result<Sealer, Error> {
        let sql = "INSERT INTO signing_keys VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let fresh = sealed_key(outer, &Sealer::random());
        let statement = Statement::new(sql, [Value::text(SEALING_KEY), Value::json(&fresh)]);
        self.database.cluster()?.query("signing_keys", statement).await?;
        let record = self.get::<SigningKeyRecord>(SEALING_KEY).await?.ok_or(Error::OtherCluster)?;
        outer.unseal(SEALING_KEY, &record.key).map(Sealer::new).or(Err(Error::OtherCluster))
    }
}

fn sealed_key(outer: &Sealer, inner: &Sealer) -> SigningKeyRecord {
    SigningKeyRecord { id: SEALING_KEY.to_owned(), key: outer.seal(SEALING_KEY, &inner.key.0) }
}

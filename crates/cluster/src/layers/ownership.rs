//! Tying a prefix to one database, since a second would remove layers that the first needs.
//!
//! The object `cluster` tells another cluster's database, but a copy has the same id. So the object `generation`
//! holds a random value that the database issued, and is replaced twice in each lease and before any removal.
//! A copy lacks those that were issued after it was made.

use forkyard_common::{During, Result};
use forkyard_store::Store;

use super::bucket::Bucket;

const CLUSTER: &str = "cluster";
const GENERATION: &str = "generation";
/// Stands for the generation of a prefix that has none yet.
const NONE: &str = "none";

#[derive(Debug)]
pub enum BucketOwner {
    /// With the bucket's generation.
    ThisDatabase(String),
    /// With what to tell the operator.
    Another(String),
}

impl Bucket {
    /// A prefix that is nobody's becomes this cluster's. So does one of a copy, if `adopt` is its generation.
    pub async fn owner(&self, store: &Store, adopt: Option<&str>) -> Result<BucketOwner> {
        let ours = store.cluster_id().await?;
        match self.read_mark(CLUSTER).await? {
            None => self.write_mark(CLUSTER, ours).await?,
            Some(id) if id == ours => {}
            Some(_) => {
                let problem = "it holds the layers of a cluster with another database";
                return Ok(BucketOwner::Another(format!("{problem}; give this one a prefix of its own")));
            }
        }
        let generation = self.read_mark(GENERATION).await?.unwrap_or_else(|| NONE.to_owned());
        if !store.is_copy().await? && (generation == NONE || store.has_generation(&generation).await?) {
            return Ok(BucketOwner::ThisDatabase(generation));
        }
        if adopt != Some(&generation) {
            return Ok(BucketOwner::Another(format!(
                "this database is a copy of the one that wrote to the prefix, or an older state of it. Only one may \
                 use a prefix. If no node of the other will use this one again, start with --adopt-bucket {generation}"
            )));
        }
        store.adopt_generation(&generation).await?;
        tracing::warn!("this database has adopted the bucket, and any other copy of it is now refused");
        self.replace_generation(store, &generation).await.map(BucketOwner::ThisDatabase)
    }

    /// Fails unless the prefix is this database's, and then leaves every copy that exists by now behind.
    pub async fn advance(&self, store: &Store) -> Result<()> {
        let generation = self.owner(store, None).await?.require_ours()?;
        self.replace_generation(store, &generation).await.map(drop)
    }

    async fn replace_generation(&self, store: &Store, last: &str) -> Result<String> {
        let next = store.next_generation(last).await?;
        self.write_mark(GENERATION, next.clone()).await.map(|()| next)
    }
}

impl BucketOwner {
    pub fn require_ours(self) -> Result<String> {
        match self {
            Self::ThisDatabase(generation) => Ok(generation),
            Self::Another(problem) => Err(problem).during("use the bucket"),
        }
    }
}

//! Becoming a member.

use std::sync::Arc;

use forkyard_common::Result;
use forkyard_runtime::KeeperClient;
use forkyard_storage::{DataDirectory, NODE_FILE, OpenMode, Unknown};
use forkyard_store::{Address, Sealer, Store};
use tokio::time::timeout;

use crate::config::{BUCKET_TIMEOUT, NodeConfig};
use crate::key::ClusterKey;
use crate::layers::bucket::Bucket;
use crate::layers::ownership::BucketOwner;
use crate::lease::Lease;

/// What all of a cluster's nodes are given alike.
#[derive(Debug)]
pub struct ClusterAccess {
    pub database: Address,
    pub bucket: Bucket,
    pub key: ClusterKey,
}

#[derive(Debug)]
pub struct Joined {
    pub store: Store,
    pub sealer: Sealer,
    pub bucket: Bucket,
    pub lease: Arc<Lease>,
    /// What start-up is to do with the volumes that no record names.
    pub unknown: Unknown,
}

pub async fn join(
    ClusterAccess { database, bucket, key }: ClusterAccess,
    config: &NodeConfig,
    opening: &DataDirectory,
    keeper: Arc<KeeperClient>,
) -> Result<Joined> {
    let directory = &opening.directory;
    // A node that has been here before may have sandboxes to take up, for which it needs no bucket. It
    // waits for the database, since it loses their disks if it is not back within a lease of the others.
    let is_new = !directory.join(NODE_FILE).exists();
    if !is_new {
        database.await_answer().await;
    }
    let store = Store::connect(database).await?;
    let sealer = store.cluster_sealer(&key.sealer()).await?;
    let mut unknown = opening.node(&sealer, &keeper).await?;
    // Before the lease, so that a node which is given a copy of its database keeps its id and its disks.
    let adopt = config.adopt_bucket.as_deref();
    let owner = if is_new || store.is_copy().await? {
        Some(bucket.owner(&store, adopt).await?)
    } else {
        timeout(BUCKET_TIMEOUT, bucket.owner(&store, adopt)).await.ok().and_then(Result::ok)
    };
    // With no answer from the bucket, the database may be an older state of itself.
    let is_latest = owner.map(BucketOwner::require_ours).transpose()?.is_some()
        && !DataDirectory::is_restored(&store, &keeper).await?;
    if opening.mode == OpenMode::Check && !is_latest {
        unknown = Unknown::SetAside;
    }
    let lease = Lease::take(&store, config, directory, keeper).await?;
    Ok(Joined { store, sealer, bucket, lease, unknown })
}

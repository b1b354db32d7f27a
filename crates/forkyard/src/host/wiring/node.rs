//! One node of a cluster: PostgreSQL, and a bucket behind its pools.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forkyard_cluster::{
    BucketReplication, BucketVolumes, CacheTrimmer, Chores, ClusterAccess, ClusterAccounting, Drainer,
    FallbackRemover, Joined, LayerCache, LayerCollector, LayerFetcher, LayerPacker, LayerRecords, LayerSaver,
    LayerWaiter, Lease, LossSettler, Members, NodeChooser, NodeConfig, NoticeListener, Notices, OutputLayers,
    VersionedDrives, join,
};
use forkyard_common::{Result, log_failure};
use forkyard_runtime::KeeperClient;
use forkyard_storage::DataDirectory;

use super::config::ServiceConfig;
use super::deployment::{Assembly, Deployment};
use super::foundation::{Backends, Foundation};
use super::services::AllServices;

pub async fn open(
    config: &ServiceConfig,
    data: DataDirectory,
    keeper: Arc<KeeperClient>,
    access: ClusterAccess,
    node_config: NodeConfig,
) -> Result<Assembly> {
    let Joined { store, sealer, bucket, lease, unknown } =
        join(access, &node_config, &data, keeper.clone()).await?;
    let (node_id, node_config) = (lease.record().id, Arc::new(node_config));
    let accounting = Arc::new(ClusterAccounting::new(store.clone(), keeper.clone(), node_id.clone()));
    let (base, taken) =
        Foundation::open(config, data.directory, keeper, store, sealer, Some(node_id.clone()), accounting)
            .await?;

    let (cache, (newly_safe, safe_snapshots)) =
        (Arc::new(LayerCache::default()), tokio::sync::mpsc::unbounded_channel());
    let members = Arc::new(Members::new(
        base.store.clone(),
        base.keeper.clone(),
        lease.clone(),
        base.guests.clone(),
        base.disk.clone(),
        node_id.clone(),
        node_config.clone(),
    ));
    let chooser = Arc::new(NodeChooser::new(
        base.store.clone(),
        base.host.clone(),
        cache.clone(),
        members.clone(),
        node_id.clone(),
    ));
    let notices = Arc::new(Notices::new(base.store.clone()));
    let layer_records =
        Arc::new(LayerRecords::new(base.store.clone(), base.keeper.clone(), base.host.clone()));
    let waiter = Arc::new(LayerWaiter::new(base.store.clone(), members.clone()));
    let output_layers = Arc::new(OutputLayers::new(
        base.store.clone(),
        base.disk.clone(),
        base.output.clone(),
        base.sandbox_locks.clone(),
        base.directory.clone(),
    ));
    let packer = Arc::new(LayerPacker::new(base.tools.clone(), output_layers.clone()));
    let fetcher = Arc::new(LayerFetcher::new(
        base.store.clone(),
        base.keeper.clone(),
        base.operations.clone(),
        base.shares.clone(),
        cache.clone(),
        bucket.clone(),
        base.tools.clone(),
        members.clone(),
        waiter.clone(),
        output_layers.clone(),
        packer.clone(),
        node_id.clone(),
    ));
    let saver = Arc::new(LayerSaver::new(
        base.store.clone(),
        cache.clone(),
        bucket.clone(),
        newly_safe.clone(),
        layer_records.clone(),
        output_layers.clone(),
        packer.clone(),
        fetcher.clone(),
        node_id.clone(),
    ));
    let volumes = Arc::new(BucketVolumes::new(
        base.store.clone(),
        base.keeper.clone(),
        base.host.clone(),
        cache.clone(),
        base.output.clone(),
        notices.clone(),
        layer_records.clone(),
        output_layers.clone(),
        fetcher.clone(),
        saver.clone(),
        node_id.clone(),
    ));
    let replication = Arc::new(BucketReplication::new(
        base.store.clone(),
        waiter.clone(),
        saver.clone(),
        node_config.clone(),
    ));
    let versioned_drives = Arc::new(VersionedDrives::new(
        base.store.clone(),
        base.keeper.clone(),
        base.host.clone(),
        base.volume_limits.clone(),
        base.drive_locks.clone(),
        base.guests.clone(),
        base.drive_records.clone(),
        notices.clone(),
        layer_records.clone(),
        fetcher.clone(),
        saver.clone(),
        node_id.clone(),
    ));
    let backends = Backends {
        volumes,
        replication,
        drive_volumes: versioned_drives.clone(),
        broadcast: notices,
        placement: chooser.clone(),
        membership: members.clone(),
    };
    let services = AllServices::new(config, &base, &backends)?;

    let listener = Arc::new(NoticeListener::new(
        base.store.clone(),
        base.keeper.clone(),
        base.host.clone(),
        base.volume_limits.clone(),
        lease.clone(),
        base.guests.clone(),
        services.tenancy.authenticator.clone(),
        services.tenancy.rules.clone(),
        services.tenancy.webhooks.clone(),
        layer_records.clone(),
        saver.clone(),
        versioned_drives.clone(),
        node_id.clone(),
    ));
    let collector = Arc::new(LayerCollector::new(
        base.store.clone(),
        bucket.clone(),
        layer_records.clone(),
        output_layers.clone(),
        node_config.clone(),
    ));
    let trimmer = Arc::new(CacheTrimmer::new(
        base.store.clone(),
        base.keeper.clone(),
        base.metrics.clone(),
        cache.clone(),
        base.disk.clone(),
        base.output.clone(),
        services.sandbox.prepared.clone(),
        node_id.clone(),
        node_config.clone(),
    ));
    let loss_settler = Arc::new(LossSettler::new(
        base.store.clone(),
        backends.replication.clone(),
        services.storage.snapshots.clone(),
        base.sandbox_locks.clone(),
        services.sandbox.ender.clone(),
        services.inspect.template_builder.clone(),
        layer_records.clone(),
    ));
    let drainer = Arc::new(Drainer::new(
        base.store.clone(),
        base.host.clone(),
        bucket.clone(),
        lease.clone(),
        base.guests.clone(),
        services.sandbox.ender.clone(),
        services.sandbox.stopper.clone(),
        members.clone(),
        chooser.clone(),
        saver.clone(),
        node_id.clone(),
    ));
    let chores = Arc::new(Chores::new(
        base.store.clone(),
        base.drive_locks.clone(),
        bucket.clone(),
        lease.clone(),
        base.output.clone(),
        services.storage.snapshots.clone(),
        services.tenancy.webhooks.clone(),
        services.sandbox.janitor.clone(),
        collector.clone(),
        trimmer.clone(),
        loss_settler.clone(),
        node_config.clone(),
    ));
    let fallback_remover =
        Arc::new(FallbackRemover::new(base.store.clone(), services.storage.snapshots.clone()));

    // Other nodes may be waiting for these, even while this one recovers.
    let watcher = members.clone();
    tokio::spawn(async move { tokio::join!(watcher.keep_watching(), listener.keep_listening()) });
    tokio::spawn(fallback_remover.keep_removing(safe_snapshots));
    services.recover(&base, taken, unknown, saver.resume_saving()).await?;
    log_failure(DataDirectory::stamp_node(&base.store, &base.sealer, &base.keeper).await);

    Ok(Assembly {
        base,
        backends,
        services,
        deployment: Box::new(ClusterNode { lease, members, chores, drainer }),
    })
}

#[derive(Debug)]
struct ClusterNode {
    lease: Arc<Lease>,
    members: Arc<Members>,
    chores: Arc<Chores>,
    drainer: Arc<Drainer>,
}

#[async_trait]
impl Deployment for ClusterNode {
    async fn open_for_work(&self) -> Result<()> {
        self.chores.become_ready().await
    }

    async fn keep_tidy(&self) -> Infallible {
        self.chores.run().await
    }

    async fn drain(&self, grace: Duration) -> Result<usize> {
        self.drainer.drain(grace).await
    }

    async fn relays_end(&self) {
        self.members.relays_end().await;
    }

    async fn leave(&self) -> Result<()> {
        self.lease.give_up().await
    }
}

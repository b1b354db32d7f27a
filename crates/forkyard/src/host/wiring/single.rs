//! A single server: SQLite, and its own pools.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forkyard_cluster::{LayerPacker, LayerRecords, OutputLayers, Relocator};
use forkyard_common::{Result, every, log_failure};
use forkyard_runtime::KeeperClient;
use forkyard_sandbox::{Janitor, SingleServer, Stopper, TIDY_INTERVAL};
use forkyard_storage::{
    DataDirectory, LocalAccounting, LocalDrives, LocalVolumes, NoReplication, OutputDirectory,
    VerifiedRecords,
};
use forkyard_store::Act;
use forkyard_tenancy::{LocalBroadcast, Webhooks};

use super::config::ServiceConfig;
use super::deployment::{Assembly, Deployment};
use super::foundation::{Backends, Foundation};
use super::services::AllServices;

pub async fn open(
    config: &ServiceConfig,
    data: DataDirectory,
    keeper: Arc<KeeperClient>,
) -> Result<Assembly> {
    let VerifiedRecords { store, sealer, unknown, identity } = data.records(&keeper).await?;
    keeper.announce_volumes_in(store.clone());
    let accounting = Arc::new(LocalAccounting::new(store.clone()));
    let (base, taken) =
        Foundation::open(config, data.directory.clone(), keeper, store, sealer, None, accounting).await?;

    let volumes = Arc::new(LocalVolumes::new(base.store.clone(), base.keeper.clone()));
    let backends = Backends {
        volumes: volumes.clone(),
        replication: Arc::new(NoReplication),
        drive_volumes: Arc::new(LocalDrives::new(
            base.store.clone(),
            base.keeper.clone(),
            base.volume_limits.clone(),
            base.guests.clone(),
            base.drive_records.clone(),
        )),
        broadcast: Arc::new(LocalBroadcast::new(base.store.clone())),
        placement: Arc::new(SingleServer),
        membership: Arc::new(SingleServer),
    };
    let services = AllServices::new(config, &base, &backends)?;

    let collect = async {
        log_failure(services.sandbox.image_catalog.collect().await);
        services.storage.snapshots.collect_all_transient().await
    };
    services.recover(&base, taken, unknown, collect).await?;
    data.advance(identity, &base.store, &base.sealer, &base.keeper).await;

    let deployment = Box::new(Standalone {
        volumes,
        output: base.output.clone(),
        webhooks: services.tenancy.webhooks.clone(),
        janitor: services.sandbox.janitor.clone(),
        stopper: services.sandbox.stopper.clone(),
    });
    Ok(Assembly { base, backends, services, deployment })
}

/// What moves a single server's data into a cluster.
pub fn relocator(base: &Foundation, services: &AllServices) -> Arc<Relocator> {
    let layer_records =
        Arc::new(LayerRecords::new(base.store.clone(), base.keeper.clone(), base.host.clone()));
    let output_layers = Arc::new(OutputLayers::new(
        base.store.clone(),
        base.disk.clone(),
        base.output.clone(),
        base.sandbox_locks.clone(),
        base.directory.clone(),
    ));
    let packer = Arc::new(LayerPacker::new(base.tools.clone(), output_layers.clone()));
    Arc::new(Relocator::new(
        base.store.clone(),
        base.sealer.clone(),
        base.keeper.clone(),
        base.output.clone(),
        services.sandbox.stopper.clone(),
        layer_records.clone(),
        packer.clone(),
    ))
}

#[derive(Debug)]
struct Standalone {
    volumes: Arc<LocalVolumes>,
    output: Arc<OutputDirectory>,
    webhooks: Arc<Webhooks>,
    janitor: Arc<Janitor>,
    stopper: Arc<Stopper>,
}

#[async_trait]
impl Deployment for Standalone {
    async fn open_for_work(&self) -> Result<()> {
        self.webhooks.start_workers().await
    }

    async fn keep_tidy(&self) -> Infallible {
        every(TIDY_INTERVAL, || async {
            let outcomes =
                [self.janitor.tidy().await, self.volumes.forget_unclaimed().await, self.output.sweep().await];
            outcomes.into_iter().collect()
        })
        .await
    }

    async fn drain(&self, _: Duration) -> Result<usize> {
        self.stopper.stop_all(Act::Shutdown).await
    }

    async fn relays_end(&self) {}

    async fn leave(&self) -> Result<()> {
        Ok(())
    }
}

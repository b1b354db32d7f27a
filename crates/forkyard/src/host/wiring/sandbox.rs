//! The services of the crate `sandbox`, each with what it needs.

use std::sync::Arc;

use forkyard_sandbox::{
    ActivityMonitor, Adopter, Booter, Checkpointer, ClockWatch, Commands, ConnectionLog, Creator, Deleter,
    Followers, Forker, GuestAccess, GuestAttacher, GuestFiles, Holds, Janitor, Launcher, Pauser, Ports,
    PreparedPool, Previews, Recovery, Reserver, Resumer, SandboxMaker, SandboxQueries, ServiceCatalog,
    ServiceRunner, SessionEnder, SourceFetcher, Spawner, SpecResolver, StandbyPool, Starter, Stopper,
    Supervisor, Teardown, Terminals, Updater, VisitorWaker,
};
use forkyard_storage::ImageCatalog;

use super::config::ServiceConfig;
use super::foundation::{Backends, Foundation};
use super::memory::MemoryServices;
use super::storage::StorageServices;
use super::tenancy::TenancyServices;

#[derive(Debug)]
pub struct SandboxServices {
    pub image_catalog: Arc<ImageCatalog>,
    pub resolver: Arc<SpecResolver>,
    pub sandbox_queries: Arc<SandboxQueries>,
    pub prepared: Arc<PreparedPool>,
    pub standbys: Arc<StandbyPool>,
    pub activity: Arc<ActivityMonitor>,
    pub connections: Arc<ConnectionLog>,
    pub files: Arc<GuestFiles>,
    pub ports: Arc<Ports>,
    pub previews: Arc<Previews>,
    pub terminals: Arc<Terminals>,
    pub commands: Arc<Commands>,
    pub ender: Arc<SessionEnder>,
    pub stopper: Arc<Stopper>,
    pub creator: Arc<Creator>,
    pub forker: Arc<Forker>,
    pub checkpointer: Arc<Checkpointer>,
    pub deleter: Arc<Deleter>,
    pub holds: Arc<Holds>,
    pub resumer: Arc<Resumer>,
    pub updater: Arc<Updater>,
    pub pauser: Arc<Pauser>,
    pub service_catalog: Arc<ServiceCatalog>,
    pub clock_watch: Arc<ClockWatch>,
    pub janitor: Arc<Janitor>,
    pub adopter: Arc<Adopter>,
    pub recovery: Arc<Recovery>,
}

impl SandboxServices {
    pub fn new(
        config: &ServiceConfig,
        base: &Foundation,
        backends: &Backends,
        tenancy: &TenancyServices,
        storage: &StorageServices,
    ) -> Self {
        let launcher = Arc::new(Launcher::new(
            base.store.clone(),
            base.keeper.clone(),
            config.limits,
            config.disk_limit,
            config.max_processes,
            config.previews.clone(),
            config.gateway.extra_certificates.clone(),
        ));
        let prepared = Arc::new(PreparedPool::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            base.slots.clone(),
            base.metrics.clone(),
            backends.volumes.clone(),
            storage.images.clone(),
            launcher.clone(),
            config.limits,
            config.prepared,
            config.prepared_memory,
        ));
        let standbys = Arc::new(StandbyPool::new(
            base.keeper.clone(),
            base.operations.clone(),
            base.slots.clone(),
            base.metrics.clone(),
            launcher.clone(),
        ));
        let image_catalog = Arc::new(ImageCatalog::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            prepared.clone(),
            base.disk.clone(),
            storage.images.clone(),
            storage.unpacker.clone(),
        ));
        let resolver = Arc::new(SpecResolver::new(
            base.store.clone(),
            base.sealer.clone(),
            base.keeper.clone(),
            storage.drive_mounts.clone(),
            storage.images.clone(),
            storage.puller.clone(),
            tenancy.rules.clone(),
            config.limits,
        ));
        let sandbox_queries = Arc::new(SandboxQueries::new(base.store.clone()));
        let source_fetcher = Arc::new(SourceFetcher::new(config.upload_limit));
        let access = Arc::new(GuestAccess::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            base.guests.clone(),
            base.sandbox_locks.clone(),
        ));
        let pauser = Arc::new(Pauser::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            base.guests.clone(),
            base.sandbox_locks.clone(),
            config.swaps_paused,
        ));
        let MemoryServices { saver, restorer } = MemoryServices::new(config, base, storage);
        let activity = Arc::new(ActivityMonitor::new(
            base.shares.clone(),
            base.guests.clone(),
            base.gauges.clone(),
            base.output.clone(),
            storage.output_access.clone(),
        ));
        let attacher = Arc::new(GuestAttacher::new(
            base.sealer.clone(),
            base.gateway.clone(),
            base.budget.clone(),
            base.slots.clone(),
            base.metrics.clone(),
            base.guests.clone(),
            base.output.clone(),
            tenancy.issuer.clone(),
            tenancy.rules.clone(),
            activity.clone(),
        ));
        let connections = Arc::new(ConnectionLog::new(
            base.guests.clone(),
            base.output.clone(),
            storage.output_access.clone(),
        ));
        let files = Arc::new(GuestFiles::new(access.clone(), config.upload_limit));
        let ports = Arc::new(Ports::new(base.guests.clone(), access.clone(), sandbox_queries.clone()));

        let terminals = Arc::new(Terminals::new(base.guests.clone(), access.clone()));
        let followers = Arc::new(Followers::new(
            base.store.clone(),
            base.sealer.clone(),
            base.metrics.clone(),
            base.shares.clone(),
            base.guests.clone(),
            base.gauges.clone(),
            base.output.clone(),
            config.output_limit,
        ));
        let spawner = Arc::new(Spawner::new(
            base.store.clone(),
            base.sealer.clone(),
            base.operations.clone(),
            base.shares.clone(),
            base.disk.clone(),
            base.output.clone(),
            followers.clone(),
        ));
        let commands = Arc::new(Commands::new(
            base.store.clone(),
            base.sealer.clone(),
            base.guests.clone(),
            access.clone(),
            base.output.clone(),
            storage.output_access.clone(),
            tenancy.receipts.clone(),
            spawner.clone(),
        ));
        let service_runner = Arc::new(ServiceRunner::new(base.store.clone(), base.sealer.clone(), spawner));
        let reserver = Arc::new(Reserver::new(
            base.store.clone(),
            base.sealer.clone(),
            base.slots.clone(),
            backends.volumes.clone(),
            backends.placement.clone(),
            storage.snapshots.clone(),
            storage.drive_mounts.clone(),
            tenancy.quotas.clone(),
            restorer.clone(),
        ));
        let teardown = Arc::new(Teardown::new(
            base.keeper.clone(),
            base.operations.clone(),
            base.slots.clone(),
            base.guests.clone(),
            base.output.clone(),
            storage.drive_mounts.clone(),
            launcher.clone(),
        ));
        let starter = Arc::new(Starter::new(
            base.sealer.clone(),
            base.keeper.clone(),
            base.metrics.clone(),
            base.shares.clone(),
            base.volume_limits.clone(),
            storage.drive_mounts.clone(),
            launcher.clone(),
            source_fetcher.clone(),
            attacher.clone(),
            restorer.clone(),
        ));
        let ender = Arc::new(SessionEnder::new(
            base.store.clone(),
            base.host.clone(),
            base.metrics.clone(),
            backends.volumes.clone(),
            base.guests.clone(),
            base.output.clone(),
            storage.snapshots.clone(),
            storage.snapshot_volumes.clone(),
            storage.snapshotter.clone(),
            storage.drive_mounts.clone(),
            base.sandbox_locks.clone(),
            activity.clone(),
            teardown.clone(),
        ));
        let supervisor = Arc::new(Supervisor::new(
            base.operations.clone(),
            ender.clone(),
            pauser.clone(),
            service_runner.clone(),
        ));
        let booter = Arc::new(Booter::new(
            base.store.clone(),
            base.sealer.clone(),
            base.host.clone(),
            base.slots.clone(),
            base.guests.clone(),
            prepared.clone(),
            standbys.clone(),
            teardown.clone(),
            starter.clone(),
            followers.clone(),
            supervisor.clone(),
            config.limits,
        ));
        let stopper = Arc::new(Stopper::new(
            base.store.clone(),
            base.operations.clone(),
            base.host.clone(),
            base.guests.clone(),
            storage.snapshot_queries.clone(),
            base.sandbox_locks.clone(),
            ender.clone(),
            saver.clone(),
        ));
        let maker = Arc::new(SandboxMaker::new(
            base.store.clone(),
            base.sealer.clone(),
            storage.snapshots.clone(),
            storage.images.clone(),
            base.sandbox_locks.clone(),
            reserver.clone(),
            booter.clone(),
        ));
        let creator = Arc::new(Creator::new(
            base.operations.clone(),
            backends.placement.clone(),
            tenancy.receipts.clone(),
            resolver.clone(),
            maker.clone(),
        ));
        let checkpointer = Arc::new(Checkpointer::new(
            base.operations.clone(),
            storage.snapshot_queries.clone(),
            storage.snapshotter.clone(),
            saver.clone(),
            ender.clone(),
        ));
        let forker = Arc::new(Forker::new(
            base.sealer.clone(),
            base.operations.clone(),
            backends.placement.clone(),
            storage.snapshots.clone(),
            checkpointer.clone(),
            restorer,
            storage.puller.clone(),
            tenancy.receipts.clone(),
            resolver.clone(),
            ender.clone(),
            maker.clone(),
        ));

        let deleter = Arc::new(Deleter::new(
            base.store.clone(),
            base.operations.clone(),
            base.output.clone(),
            storage.snapshots.clone(),
            storage.snapshot_volumes.clone(),
            storage.drive_mounts.clone(),
            base.sandbox_locks.clone(),
            launcher.clone(),
            teardown.clone(),
        ));
        let holds = Arc::new(Holds::new(
            base.store.clone(),
            base.operations.clone(),
            backends.replication.clone(),
            storage.snapshots.clone(),
            base.sandbox_locks.clone(),
            ender.clone(),
        ));
        let resumer = Arc::new(Resumer::new(
            base.store.clone(),
            base.operations.clone(),
            backends.placement.clone(),
            storage.snapshots.clone(),
            reserver.clone(),
            booter.clone(),
            ender.clone(),
            access.clone(),
        ));
        let updater = Arc::new(Updater::new(
            base.store.clone(),
            base.sealer.clone(),
            base.operations.clone(),
            base.guests.clone(),
            tenancy.receipts.clone(),
            resolver.clone(),
            base.sandbox_locks.clone(),
            resumer.clone(),
            access.clone(),
            service_runner.clone(),
            config.limits,
        ));
        let service_catalog = Arc::new(ServiceCatalog::new(
            base.store.clone(),
            base.sealer.clone(),
            base.operations.clone(),
            base.host.clone(),
            base.sandbox_locks.clone(),
            sandbox_queries.clone(),
            service_runner.clone(),
            updater.clone(),
        ));
        let waker = Arc::new(VisitorWaker::new(base.store.clone(), resumer.clone()));
        let previews = Arc::new(Previews::new(
            base.store.clone(),
            base.sealer.clone(),
            base.guests.clone(),
            access,
            service_runner,
            waker,
            config.previews.clone(),
        ));
        let clock_watch = Arc::new(ClockWatch::new(
            base.store.clone(),
            base.host.clone(),
            base.guests.clone(),
            base.disk.clone(),
            storage.snapshots.clone(),
            base.sandbox_locks.clone(),
        ));
        let janitor = Arc::new(Janitor::new(
            base.store.clone(),
            storage.snapshots.clone(),
            image_catalog.clone(),
            tenancy.quotas.clone(),
            tenancy.receipts.clone(),
            tenancy.events.clone(),
            tenancy.audit_log.clone(),
            base.sandbox_locks.clone(),
            deleter.clone(),
        ));
        let adopter = Arc::new(Adopter::new(
            base.store.clone(),
            base.sealer.clone(),
            base.keeper.clone(),
            base.host.clone(),
            attacher.clone(),
            followers.clone(),
            saver,
            ender.clone(),
            supervisor.clone(),
        ));
        let recovery = Arc::new(Recovery::new(
            base.store.clone(),
            base.keeper.clone(),
            base.host.clone(),
            base.slots.clone(),
            backends.volumes.clone(),
            base.disk.clone(),
            base.output.clone(),
            storage.drive_mounts.clone(),
            clock_watch.clone(),
        ));
        Self {
            image_catalog,
            resolver,
            sandbox_queries,
            prepared,
            standbys,
            activity,
            connections,
            files,
            ports,
            previews,
            terminals,
            commands,
            ender,
            stopper,
            creator,
            forker,
            checkpointer,
            deleter,
            holds,
            resumer,
            updater,
            pauser,
            service_catalog,
            clock_watch,
            janitor,
            adopter,
            recovery,
        }
    }
}

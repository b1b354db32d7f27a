//! The services of the crate `inspect`, each with what it needs.

use std::sync::Arc;

use forkyard_inspect::{
    Bundler, Explainer, FileBrowser, MetricsExporter, SnapshotExporter, TemplateBuilder, Templates,
    ViewOpener,
};

use super::config::ServiceConfig;
use super::foundation::{Backends, Foundation};
use super::sandbox::SandboxServices;
use super::storage::StorageServices;

#[derive(Debug)]
pub struct InspectServices {
    pub browser: Arc<FileBrowser>,
    pub exporter: Arc<SnapshotExporter>,
    pub explainer: Arc<Explainer>,
    pub bundler: Arc<Bundler>,
    pub templates: Arc<Templates>,
    pub template_builder: Arc<TemplateBuilder>,
    pub metrics_exporter: Arc<MetricsExporter>,
}

impl InspectServices {
    pub fn new(
        config: &ServiceConfig,
        base: &Foundation,
        backends: &Backends,
        storage: &StorageServices,
        sandbox: &SandboxServices,
    ) -> Self {
        let views = Arc::new(ViewOpener::new(
            base.store.clone(),
            base.keeper.clone(),
            base.operations.clone(),
            base.shares.clone(),
            base.volume_limits.clone(),
            backends.volumes.clone(),
            base.guests.clone(),
            storage.snapshots.clone(),
            storage.snapshot_volumes.clone(),
            storage.images.clone(),
            sandbox.ender.clone(),
        ));
        let browser = Arc::new(FileBrowser::new(base.store.clone(), base.tools.clone(), views.clone()));
        let exporter = Arc::new(SnapshotExporter::new(
            base.store.clone(),
            base.slots.clone(),
            base.tools.clone(),
            views.clone(),
        ));
        let explainer = Arc::new(Explainer::new(
            base.store.clone(),
            base.guests.clone(),
            base.gauges.clone(),
            base.output.clone(),
            storage.output_access.clone(),
            sandbox.connections.clone(),
        ));
        let bundler = Arc::new(Bundler::new(
            base.store.clone(),
            base.sealer.clone(),
            explainer.clone(),
            config.disk_limit,
            config.output_limit,
            config.max_processes,
        ));
        let templates = Arc::new(Templates::new(
            base.store.clone(),
            base.operations.clone(),
            backends.replication.clone(),
            storage.snapshots.clone(),
        ));
        let template_builder = Arc::new(TemplateBuilder::new(
            base.store.clone(),
            base.sealer.clone(),
            base.operations.clone(),
            backends.replication.clone(),
            sandbox.resolver.clone(),
            sandbox.files.clone(),
            sandbox.commands.clone(),
            sandbox.stopper.clone(),
            sandbox.creator.clone(),
            sandbox.deleter.clone(),
            sandbox.service_catalog.clone(),
            templates.clone(),
            config.limits,
        ));
        let metrics_exporter = Arc::new(MetricsExporter::new(
            base.keeper.clone(),
            base.metrics.clone(),
            backends.membership.clone(),
            base.guests.clone(),
            base.disk.clone(),
            sandbox.prepared.clone(),
            sandbox.standbys.clone(),
        ));
        Self { browser, exporter, explainer, bundler, templates, template_builder, metrics_exporter }
    }
}

//! The services behind the routes. A handler names those that it needs, as `State` extractors.

use std::sync::Arc;

use axum::extract::FromRef;
use forkyard_inspect::{
    Bundler, Explainer, FileBrowser, MetricsExporter, SnapshotExporter, TemplateBuilder, Templates,
};
use forkyard_runtime::Metrics;
use forkyard_sandbox::{
    ActivityMonitor, Checkpointer, Commands, ConnectionLog, Creator, Deleter, Forker, GuestFiles, Holds,
    Membership, Pauser, Placement, Ports, Previews, Resumer, SandboxQueries, ServiceCatalog, Stopper,
    Terminals, Updater,
};
use forkyard_share::Budget;
use forkyard_storage::{
    Drives, ImageCatalog, ImagePuller, Pools, RegistryLogins, SetAside, SnapshotQueries, Snapshots,
};
use forkyard_tenancy::{
    AuditLog, Auditor, Authenticator, EgressRules, EventLog, Keys, Projects, Teams, TokenIssuer, Webhooks,
};

use crate::present::Presenter;

macro_rules! services {
    ($($name:ident: $service:ty,)*) => {
        #[derive(Debug)]
        pub struct Services {
            $(pub $name: $service,)*
        }

        $(impl FromRef<AppState> for $service {
            fn from_ref(state: &AppState) -> Self {
                state.0.$name.clone()
            }
        })*
    };
}

services! {
    budget: Budget,
    metrics: Arc<Metrics>,
    placement: Arc<dyn Placement>,
    membership: Arc<dyn Membership>,
    pools: Arc<Pools>,
    snapshot_queries: Arc<SnapshotQueries>,
    snapshots: Arc<Snapshots>,
    drives: Arc<Drives>,
    logins: Arc<RegistryLogins>,
    puller: Arc<ImagePuller>,
    image_catalog: Arc<ImageCatalog>,
    set_aside: Arc<SetAside>,
    authenticator: Arc<Authenticator>,
    keys: Arc<Keys>,
    teams: Arc<Teams>,
    projects: Arc<Projects>,
    events: Arc<EventLog>,
    audit_log: Arc<AuditLog>,
    auditor: Arc<Auditor>,
    issuer: Arc<TokenIssuer>,
    rules: Arc<EgressRules>,
    webhooks: Arc<Webhooks>,
    sandbox_queries: Arc<SandboxQueries>,
    activity: Arc<ActivityMonitor>,
    connections: Arc<ConnectionLog>,
    files: Arc<GuestFiles>,
    ports: Arc<Ports>,
    previews: Arc<Previews>,
    terminals: Arc<Terminals>,
    commands: Arc<Commands>,
    stopper: Arc<Stopper>,
    creator: Arc<Creator>,
    forker: Arc<Forker>,
    checkpointer: Arc<Checkpointer>,
    deleter: Arc<Deleter>,
    holds: Arc<Holds>,
    resumer: Arc<Resumer>,
    pauser: Arc<Pauser>,
    service_catalog: Arc<ServiceCatalog>,
    updater: Arc<Updater>,
    browser: Arc<FileBrowser>,
    exporter: Arc<SnapshotExporter>,
    explainer: Arc<Explainer>,
    bundler: Arc<Bundler>,
    templates: Arc<Templates>,
    template_builder: Arc<TemplateBuilder>,
    metrics_exporter: Arc<MetricsExporter>,
    presenter: Arc<Presenter>,
}

#[derive(Clone, Debug)]
pub struct AppState(Arc<Services>);

impl AppState {
    pub fn new(services: Services) -> Self {
        Self(services.into())
    }

    pub fn get<S: FromRef<Self>>(&self) -> S {
        S::from_ref(self)
    }
}

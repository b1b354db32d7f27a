//! Making the services that run in a guest those of its sandbox's settings.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use derive_new::new;
use forkyard_common::{Result, lock, refuse};
use forkyard_model::{Code, ServiceState, SessionId};
use forkyard_runtime::{CommandHandle, Guest};
use forkyard_store::{Sealer, ServiceRecord, Store};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::START_TIMEOUT;
use super::task::{ServiceProgress, ServiceTask, terminate_or_kill};
use crate::commands::spawn::Spawner;

#[derive(Clone, Debug)]
struct ManagedService {
    record: ServiceRecord,
    since: Instant,
    /// It is closed when the task has ended.
    progress: watch::Receiver<ServiceProgress>,
    removed: CancellationToken,
}

#[derive(Debug, new)]
pub struct ServiceRunner {
    store: Store,
    sealer: Arc<Sealer>,
    spawner: Arc<Spawner>,
    /// In the order of their settings.
    #[new(default)]
    by_session: Mutex<HashMap<SessionId, Vec<ManagedService>>>,
}

impl ServiceRunner {
    /// Ends those that are not `wanted` as they are, and starts the rest. Returns when each has been tried once, or
    /// at once if the guest is paused. The caller holds the sandbox's lock. It goes on if this is dropped.
    pub async fn apply(self: &Arc<Self>, guest: &Arc<Guest>, wanted: &[ServiceRecord]) {
        if wanted.is_empty() && self.of(&guest.id).is_empty() && guest.commands.service_runs().is_empty() {
            return;
        }
        let (this, own, wanted) = (Arc::clone(self), Arc::clone(guest), wanted.to_vec());
        let Ok(services) = tokio::spawn(async move { this.reconcile(&own, wanted).await }).await else {
            return;
        };
        for ManagedService { mut progress, .. } in services.into_iter().filter(|_| !guest.usage.is_paused()) {
            drop(progress.wait_for(|progress| progress.state != ServiceState::Stopped).await);
        }
    }

    async fn reconcile(
        self: Arc<Self>,
        guest: &Arc<Guest>,
        wanted: Vec<ServiceRecord>,
    ) -> Vec<ManagedService> {
        let is_wanted = |version: &_| wanted.iter().any(|service| service.version == *version);
        let (kept, removed): (Vec<_>, Vec<_>) =
            self.of(&guest.id).into_iter().partition(|it| is_wanted(&it.record.version));
        for ManagedService { removed, mut progress, .. } in removed {
            removed.cancel();
            drop(progress.wait_for(|_| false).await);
        }
        let version_of = |run: &CommandHandle| run.with_record(|record| record.service.clone());
        let (runs, stale): (Vec<_>, Vec<_>) = guest
            .commands
            .service_runs()
            .into_iter()
            .partition(|run| version_of(run).is_some_and(|it| is_wanted(&it)));
        terminate_or_kill(guest, &stale).await;
        let manage = |record: &ServiceRecord| match kept.iter().find(|it| it.record.version == record.version)
        {
            Some(managed) => managed.clone(),
            None => self.manage(
                guest,
                record,
                runs.iter().find(|run| version_of(run).as_ref() == Some(&record.version)).cloned(),
            ),
        };
        let services: Vec<_> = wanted.iter().map(manage).collect();
        if lock(&self.by_session).insert(guest.id.clone(), services.clone()).is_none() {
            let guest = Arc::clone(guest);
            tokio::spawn(async move {
                guest.agent.closed().cancelled().await;
                lock(&self.by_session).remove(&guest.id);
            });
        }
        services
    }

    fn manage(
        &self,
        guest: &Arc<Guest>,
        record: &ServiceRecord,
        adopted: Option<CommandHandle>,
    ) -> ManagedService {
        let ((sender, progress), removed) =
            (watch::channel(ServiceProgress::default()), CancellationToken::new());
        let task = ServiceTask {
            store: self.store.clone(),
            sealer: Arc::clone(&self.sealer),
            spawner: Arc::clone(&self.spawner),
            guest: Arc::clone(guest),
            service: record.clone(),
            progress: sender,
            removed: removed.clone(),
        };
        tokio::spawn(task.run(adopted));
        ManagedService { record: record.clone(), since: Instant::now(), progress, removed }
    }

    pub fn progress(&self, session: &SessionId, name: &str) -> Option<ServiceProgress> {
        self.of(session)
            .iter()
            .find(|it| it.record.version.name == name)
            .map(|it| it.progress.borrow().clone())
    }

    /// Waits for the services that are listed before the one with this port, which may need them, while they are new.
    pub async fn await_earlier(&self, session: &SessionId, port: u16) {
        let services = self.of(session);
        let place = services.iter().position(|it| it.record.port == Some(port)).unwrap_or(0);
        for ManagedService { mut progress, since, .. } in services.into_iter().take(place) {
            let started =
                progress.wait_for(|it| matches!(it.state, ServiceState::Running | ServiceState::Restarting));
            drop(timeout_at(since + START_TIMEOUT, started).await);
        }
    }

    /// Refuses unless every service comes to be running in time.
    pub async fn await_all(&self, session: &SessionId) -> Result<()> {
        for ManagedService { mut progress, since, record, .. } in self.of(session) {
            let running = progress.wait_for(|it| it.state == ServiceState::Running);
            if !timeout_at(since + START_TIMEOUT, running).await.is_ok_and(|running| running.is_ok()) {
                let (name, seconds) = (record.version.name, START_TIMEOUT.as_secs());
                return refuse(
                    Code::PortNotListening,
                    format_args!("The service '{name}' was not ready after {seconds} seconds."),
                );
            }
        }
        Ok(())
    }

    fn of(&self, session: &SessionId) -> Vec<ManagedService> {
        lock(&self.by_session).get(session).cloned().unwrap_or_default()
    }
}

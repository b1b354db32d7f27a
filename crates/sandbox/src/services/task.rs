//! Keeping one service running, and ending it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forkyard_common::{Error, Records, Result};
use forkyard_model::{CommandId, ServiceSpec, ServiceState};
use forkyard_runtime::{CommandHandle, Guest};
use forkyard_store::{Sealer, ServiceRecord, Store};
use forkyard_tenancy::PendingReceipt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::commands::spawn::Spawner;

/// The wait before a restart doubles from the first of these to the second. A run of that length starts it anew.
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// For one that goes on failing it grows further, as a tenth of that time, since each run is a record and an event.
const HOPELESS_BACK_OFF: Duration = Duration::from_secs(300);
/// The pause between two looks for its port is a tenth of its age, within these.
const SHORTEST_LOOK: Duration = Duration::from_millis(10);
const LONGEST_LOOK: Duration = Duration::from_secs(5);
/// How long a service has to end after each of the two signals.
const END_TIMEOUT: Duration = Duration::from_secs(5);
const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;

#[derive(Clone, Debug, Default)]
pub struct ServiceProgress {
    pub state: ServiceState,
    pub command: Option<CommandId>,
    pub restarts: u32,
}

#[derive(Debug)]
pub struct ServiceTask {
    pub store: Store,
    pub sealer: Arc<Sealer>,
    pub spawner: Arc<Spawner>,
    pub guest: Arc<Guest>,
    pub service: ServiceRecord,
    pub progress: watch::Sender<ServiceProgress>,
    pub removed: CancellationToken,
}

impl ServiceTask {
    /// Ends with its guest, or when the service is removed. It leaves its last run to whoever did that.
    pub async fn run(self, mut adopted: Option<CommandHandle>) {
        let (mut back_off, mut failing_since) = (FIRST_BACK_OFF, Instant::now());
        while self.guest.is_running() {
            let began = Instant::now();
            let handle = match adopted.take() {
                Some(handle) => Some(handle),
                None => match self.unless_ended(self.guest.usage.next_chore()).await {
                    Some(_awake) => self.start().await.inspect_err(|error| self.complain(error)).ok(),
                    None => return,
                },
            };
            if let Some(handle) = handle
                && self.unless_ended(self.watch(handle)).await.is_none()
            {
                return;
            }
            if began.elapsed() >= LONGEST_BACK_OFF {
                (back_off, failing_since) = (FIRST_BACK_OFF, Instant::now());
            }
            self.progress.send_modify(|progress| progress.state = ServiceState::Restarting);
            let Some(()) = self.unless_ended(sleep(back_off)).await else { return };
            self.progress.send_modify(|progress| progress.restarts += 1);
            back_off = next_back_off(back_off, failing_since.elapsed());
        }
    }

    async fn start(&self) -> Result<CommandHandle> {
        let project = self.store.project_record(&self.guest.project).await?;
        let spec: ServiceSpec = self.sealer.unseal(&project.id, &self.service.spec)?;
        let (guest, version) = (Arc::clone(&self.guest), Some(self.service.version.clone()));
        self.spawner.spawn(&project, guest, spec.into_command(), version, PendingReceipt::default()).await
    }

    fn complain(&self, error: &Error) {
        if self.guest.is_running() {
            tracing::warn!(
                "the service {} of {} did not start: {}",
                self.service.version.name,
                self.guest.id,
                error.chain()
            );
        }
    }

    /// Resolves when this run has ended.
    async fn watch(&self, handle: CommandHandle) {
        let state = if self.service.port.is_some() { ServiceState::Starting } else { ServiceState::Running };
        self.progress.send_modify(|progress| (progress.state, progress.command) = (state, Some(handle.id())));
        let open = async {
            if let Some(port) = self.service.port {
                self.until_listening(port).await;
                self.progress.send_modify(|progress| progress.state = ServiceState::Running);
            }
            std::future::pending().await
        };
        tokio::select! { biased; _ = handle.wait() => {} () = open => {} }
    }

    async fn until_listening(&self, port: u16) {
        let began = Instant::now();
        loop {
            let awake = self.guest.usage.next_chore().await;
            if self
                .guest
                .agent
                .listeners()
                .await
                .is_ok_and(|all| all.iter().any(|address| address.port() == port))
            {
                return;
            }
            drop(awake);
            sleep((began.elapsed() / 10).clamp(SHORTEST_LOOK, LONGEST_LOOK)).await;
        }
    }

    async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.removed.run_until_cancelled(self.guest.agent.closed().run_until_cancelled(work)).await.flatten()
    }
}

fn next_back_off(last: Duration, failing_for: Duration) -> Duration {
    (failing_for / 10).clamp(LONGEST_BACK_OFF, HOPELESS_BACK_OFF).min(2 * last)
}

/// Asks runs of services to end, so that they can save their work. Says whether all have. The guest must be awake.
pub async fn terminate(guest: &Guest, runs: &[CommandHandle]) -> bool {
    signal_and_wait(guest, runs, SIGTERM).await
}

/// The same, and kills those that will not.
pub async fn terminate_or_kill(guest: &Guest, runs: &[CommandHandle]) {
    if !terminate(guest, runs).await {
        signal_and_wait(guest, runs, SIGKILL).await;
    }
}

async fn signal_and_wait(guest: &Guest, runs: &[CommandHandle], signal: u8) -> bool {
    let end = async |run: &CommandHandle| {
        // It fails only if the command or the agent is gone, which also ends the wait.
        let _ = guest.agent.signal(&run.first_id(), signal).await;
        run.clone().wait().await;
    };
    timeout(END_TIMEOUT, join_all(runs.iter().map(end))).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_that_never_works_is_tried_ever_more_rarely() {
        let (mut waits, mut failing_for) = (vec![FIRST_BACK_OFF], Duration::ZERO);
        while failing_for < Duration::from_secs(24 * 3600) {
            let last = waits[waits.len() - 1];
            failing_for += last;
            waits.push(next_back_off(last, failing_for));
        }
        let seconds: Vec<_> = waits.iter().map(Duration::as_secs_f32).collect();
        assert_eq!(seconds[..9], [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
        assert!(waits.is_sorted() && waits.len() < 350);
        assert_eq!(seconds.last(), Some(&300.0));
    }
}

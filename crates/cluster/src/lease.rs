//! Holding a lease, and ending when that is no longer sure.
//!
//! The others may take a lease away once its whole length has passed since its last renewal. Its holder
//! gives up after three quarters of that, counted from before it asked. The database refuses its commits
//! in any case, so no record depends on the two clocks agreeing.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_common::{During, Error, Result, lock, log_failure, or_absent};
use forkyard_model::{NodeId, NodeState};
use forkyard_runtime::KeeperClient;
use forkyard_storage::NODE_FILE;
use forkyard_store::{NodeRecord, Store};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::config::NodeConfig;

const RETRY_AFTER: Duration = Duration::from_millis(100);
const HALT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Lease {
    store: Store,
    length: Duration,
    record: Mutex<NodeRecord>,
    /// Since when every renewal has succeeded.
    steady_since: Mutex<Instant>,
    given_up: CancellationToken,
    revoked: CancellationToken,
}

impl Lease {
    /// Keeps the node's last id if it has not been expelled, and with that its sessions.
    pub async fn take(
        store: &Store,
        config: &NodeConfig,
        directory: &Path,
        keeper: Arc<KeeperClient>,
    ) -> Result<Arc<Self>> {
        let last = or_absent(fs::read_to_string(directory.join(NODE_FILE))).during("read the node's id")?;
        let (name, address, asked) = (config.name.clone(), config.address, Instant::now());
        let id = last.trim().parse().unwrap_or_else(|_| NodeId::random());
        let mut record = NodeRecord { id, name, address, state: NodeState::Starting, running: 0, load: 0 };
        if !store.join(&record, config.lease, true).await? {
            record.id = NodeId::random();
            remember(directory, &record.id).during("write the node's id")?;
            store.join(&record, config.lease, false).await?;
        }
        tracing::info!("this is {} of the cluster", record.id);
        let lease = Arc::new(Self {
            store: store.clone(),
            length: config.lease,
            record: record.into(),
            steady_since: asked.into(),
            given_up: CancellationToken::new(),
            revoked: CancellationToken::new(),
        });
        let held = Arc::clone(&lease);
        tokio::spawn(async move {
            let holding = held.revoked.run_until_cancelled(held.hold(asked));
            if held.given_up.run_until_cancelled(holding).await.is_some() {
                held.fence(&keeper).await;
            }
        });
        Ok(lease)
    }

    pub fn record(&self) -> NodeRecord {
        lock(&self.record).clone()
    }

    /// The others learn of it at the next renewal.
    pub fn note_load(&self, running: u32, load: u32) {
        let mut record = lock(&self.record);
        (record.running, record.load) = (running, load);
    }

    pub async fn enter_state(&self, state: NodeState) {
        lock(&self.record).state = state;
        // If this fails, the next renewal says it.
        let _ = timeout(self.length / 4, self.store.renew(&self.record(), self.length)).await;
    }

    /// Whether the database has been within reach for so long that every live node has renewed since.
    pub fn is_steady(&self) -> bool {
        lock(&self.steady_since).elapsed() > self.length
    }

    /// Has the node stop its sandboxes and end, as when its lease runs out.
    pub fn revoke(&self) {
        self.revoked.cancel();
    }

    pub async fn give_up(&self) -> Result<()> {
        self.given_up.cancel();
        Ok(self.store.leave().await?)
    }

    /// Returns when the lease is lost, or may be.
    async fn hold(&self, mut renewed: Instant) {
        let mut last_failure = String::new();
        loop {
            let (asked, sure_until) = (Instant::now(), renewed + self.length * 3 / 4);
            if asked >= sure_until {
                return;
            }
            match timeout_at(
                sure_until.min(asked + self.length / 4),
                self.store.renew(&self.record(), self.length),
            )
            .await
            {
                Ok(Ok(true)) => {
                    renewed = asked;
                    last_failure.clear();
                    sleep(self.length / 10).await;
                }
                Ok(Ok(false)) => return,
                failed => {
                    let failure = match failed {
                        Ok(Err(error)) => Error::from(error).chain(),
                        _ => "PostgreSQL did not answer in time".to_owned(),
                    };
                    if failure != last_failure {
                        tracing::warn!("the lease was not renewed: {failure}");
                        last_failure = failure;
                    }
                    *lock(&self.steady_since) = Instant::now();
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Ends the process from here, since whatever else it is doing may be waiting for the database.
    /// What that leaves is what a crash leaves, and the disks stay for the next start.
    async fn fence(&self, keeper: &KeeperClient) -> ! {
        self.store.renounce();
        tracing::error!("this node cannot keep its lease, so it stops its sandboxes and ends");
        let halt_all = async {
            let (taken, _) = log_failure(keeper.slots().await).unwrap_or_default();
            join_all(taken.into_iter().map(async |slot| log_failure(keeper.halt(slot).await))).await;
        };
        let _ = timeout(HALT_TIMEOUT, halt_all).await;
        std::process::exit(1)
    }
}

fn remember(directory: &Path, id: &NodeId) -> std::io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(draft, "{id}")?;
    draft.as_file().sync_all()?;
    draft.persist(directory.join(NODE_FILE))?;
    fs::File::open(directory)?.sync_all()
}

//! Leaving the cluster, with every persistent sandbox's files handed over.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{During, Records, Result, log_failure};
use forkyard_model::{NodeId, NodeState, StopReason};
use forkyard_runtime::{Guests, MAX_TERMINALS, ThisHost};
use forkyard_sandbox::{SessionEnder, Stopper};
use forkyard_store::{Act, SandboxRecord, SessionRecord, Store};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::config::BUCKET_TIMEOUT;
use crate::layers::bucket::Bucket;
use crate::layers::save::LayerSaver;
use crate::lease::Lease;
use crate::members::Members;
use crate::placement::NodeChooser;

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

#[derive(Debug, new)]
pub struct Drainer {
    store: Store,
    host: Arc<ThisHost>,
    bucket: Bucket,
    lease: Arc<Lease>,
    guests: Arc<Guests>,
    ender: Arc<SessionEnder>,
    stopper: Arc<Stopper>,
    members: Arc<Members>,
    chooser: Arc<NodeChooser>,
    saver: Arc<LayerSaver>,
    node_id: NodeId,
}

impl Drainer {
    /// Takes no new sandbox, and gives those that are busy or not persistent up to `grace` to finish.
    /// Then stops them all, says how many that was, and returns when their layers are stored. Requests that
    /// it is passing on to other nodes have what is left of `grace`.
    pub async fn drain(&self, grace: Duration) -> Result<usize> {
        self.lease.enter_state(NodeState::Draining).await;
        let deadline = Instant::now() + grace;
        while Instant::now() < deadline {
            let sessions = self.store.unfinished_sessions(self.host.node()).await?;
            if sessions.is_empty() {
                break;
            }
            join_all(sessions.iter().map(async |session| log_failure(self.stop_if_idle(session).await)))
                .await;
            sleep(LOOK_AGAIN_AFTER).await;
        }
        self.chooser.close_to_boots().await;
        let stopped = self.store.unfinished_sessions(self.host.node()).await?.len();
        // Giving up would lose the disks, and the bucket may be back before the node is ended.
        while log_failure(self.stopper.stop_all(Act::Drain).await).is_none() {
            sleep(LOOK_AGAIN_AFTER).await;
        }
        self.saver.await_savers().await;
        // What could not be packed for want of memory may be now, with no sandbox running.
        self.saver.resume_saving().await?;
        self.saver.await_savers().await;
        let _ = timeout_at(deadline, self.members.relays_end()).await;
        // So that no backup from before these last layers passes for the database.
        let _ = timeout(BUCKET_TIMEOUT, self.bucket.advance(&self.store)).await;
        let unstored = self.store.layers_only_on(&self.node_id).await?;
        match unstored.into_iter().map(|layer| layer.id).collect::<Vec<_>>().join(", ").as_str() {
            "" => Ok(stopped),
            ids => Err(format!(
                "these cannot be stored, and are only in its data directory: {ids}. Keep that and start the \
                 node again, or give them up by starting another with --give-up-node {}",
                self.node_id
            ))
            .during("drain the node"),
        }
    }

    async fn stop_if_idle(&self, session: &SessionRecord) -> Result<()> {
        let sandbox = self.store.get::<SandboxRecord>(&session.sandbox).await?;
        let Some(guest) =
            self.guests.get(&session.id).filter(|_| sandbox.is_some_and(|it| it.settings.persistent))
        else {
            return Ok(());
        };
        // With the gate shut no command is just starting, and the next is told that the sandbox is stopping.
        let is_idle = guest.gate.try_write().is_ok_and(|_shut| {
            guest.commands.are_all_services()
                && !guest.usage.is_in_use()
                && guest.visitors.terminals.available_permits() == MAX_TERMINALS
                && guest.stop.set(StopReason::Requested).is_ok()
        });
        if is_idle {
            self.store.note(&session.id, Act::Drain).await;
            self.ender.stop_if(session, |_| Some(StopReason::Requested)).await?;
        }
        Ok(())
    }
}

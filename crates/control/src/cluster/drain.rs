//! Leaving the cluster, with every persistent sandbox's files handed over.

use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{Act, SandboxRecord, SessionRecord};
use forkyard_wire::{NodeState, StopReason};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::BUCKET_TIMEOUT;
use crate::Control;
use crate::error::{During, Result, log_failure};
use crate::locks::lock;
use crate::terminals::MAX_TERMINALS;

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

impl Control {
    /// Takes no new sandbox, and gives those that are busy or not persistent up to `patience` to finish.
    /// Then stops them all, says how many that was, and returns when their layers are stored. Requests that
    /// it is passing on to other nodes have what is left of `patience`.
    pub async fn drain(self: &Arc<Self>, patience: Duration) -> Result<usize> {
        let Some(cluster) = &self.cluster else { return self.stop_all(Act::Shutdown).await };
        cluster.lease.enter_state(NodeState::Draining).await;
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let sessions = self.store.unfinished_sessions(self.node()).await?;
            if sessions.is_empty() {
                break;
            }
            join_all(sessions.iter().map(async |session| log_failure(self.stop_if_idle(session).await)))
                .await;
            sleep(LOOK_AGAIN_AFTER).await;
        }
        *cluster.is_closed.write().await = true;
        let stopped = self.store.unfinished_sessions(self.node()).await?.len();
        // Giving up would lose the disks, and the bucket may be back before the node is ended.
        while log_failure(self.stop_all(Act::Drain).await).is_none() {
            sleep(LOOK_AGAIN_AFTER).await;
        }
        cluster.layers.await_savers().await;
        // What could not be packed for want of memory may be now, with no sandbox running.
        self.resume_saving(cluster).await?;
        cluster.layers.await_savers().await;
        let _ = timeout_at(deadline, self.relays_end()).await;
        // So that no backup from before these last layers passes for the database.
        let _ = timeout(BUCKET_TIMEOUT, cluster.layers.bucket.advance(&self.store)).await;
        let unstored = self.store.layers_only_on(&cluster.node).await?;
        match unstored.into_iter().map(|layer| layer.id).collect::<Vec<_>>().join(", ").as_str() {
            "" => Ok(stopped),
            ids => Err(format!(
                "these cannot be stored, and are only in its data directory: {ids}. Keep that and start the \
                 node again, or give them up by starting another with --give-up-node {}",
                cluster.node
            ))
            .during("drain the node"),
        }
    }

    /// Held while a request or its answer is being passed on.
    pub fn begin_relay(&self) -> Option<TaskTrackerToken> {
        self.cluster.as_ref().map(|cluster| cluster.relays.token())
    }

    pub async fn relays_end(&self) {
        if let Some(cluster) = &self.cluster {
            cluster.relays.close();
            cluster.relays.wait().await;
        }
    }

    /// Gives back the lease, and all that the keeper holds on the host. No session may be running.
    pub async fn leave(&self) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            cluster.lease.give_up().await?;
        }
        self.keeper.release().await
    }

    async fn stop_if_idle(self: &Arc<Self>, session: &SessionRecord) -> Result<()> {
        let sandbox = self.store.get::<SandboxRecord>(&session.sandbox).await?;
        let Some(live) = self.live(&session.id).filter(|_| sandbox.is_some_and(|it| it.settings.persistent))
        else {
            return Ok(());
        };
        // With the gate shut no command is just starting, and the next is told that the sandbox is stopping.
        let is_idle = live.gate.try_write().is_ok_and(|_shut| {
            lock(&live.commands).is_empty()
                && live.ingress.terminals.available_permits() == MAX_TERMINALS
                && live.stop.set(StopReason::Requested).is_ok()
        });
        if is_idle {
            self.note(&session.id, Act::Drain).await;
            self.stop_if(session, |_| Some(StopReason::Requested)).await?;
        }
        Ok(())
    }
}

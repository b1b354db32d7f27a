//! Leaving the cluster, with every persistent sandbox's files handed over.

use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{Act, SandboxRecord, SessionRecord};
use forkyard_wire::{NodeState, StopReason};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::Control;
use crate::error::{Result, log_failure};
use crate::locks::lock;
use crate::terminals::MAX_TERMINALS;

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

impl Control {
    /// Takes no new sandbox, and gives those that are busy or not persistent up to `patience` to finish.
    /// Then stops them all, says how many that was, and returns when their layers are stored.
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
        let stopped = self.stop_all(Act::Drain).await;
        cluster.layers.await_savers().await;
        stopped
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

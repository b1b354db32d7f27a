//! Stops that a caller or the operator asks for.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Guard, Operations, Records, Result};
use forkyard_model::{Code, CreationMethod, KeepDisk, SessionId, SnapshotId, StopReason, check_expiration};
use forkyard_runtime::{Guests, ThisHost};
use forkyard_storage::{DEFAULT_SNAPSHOT_LIFETIME, SnapshotInfo, SnapshotQueries, snapshot_lifetime};
use forkyard_store::{Act, ProjectRecord, SandboxRecord, SessionRecord, Store};
use forkyard_tenancy::Actor;

use super::end::SessionEnder;
use crate::locks::{SandboxInfo, SandboxLocks};
use crate::memory::save::MemorySaver;

#[derive(Debug)]
pub struct StoppedSandbox {
    pub sandbox: SandboxRecord,
    pub session: SessionRecord,
    /// The one that the session's end made, if any.
    pub snapshot: Option<SnapshotInfo>,
}

#[derive(Debug, new)]
pub struct Stopper {
    store: Store,
    operations: Operations,
    host: Arc<ThisHost>,
    guests: Arc<Guests>,
    snapshot_queries: Arc<SnapshotQueries>,
    sandbox_locks: Arc<SandboxLocks>,
    ender: Arc<SessionEnder>,
    saver: Arc<MemorySaver>,
}

impl Stopper {
    /// Stops a session in the name of a key or an OIDC subject. Repeating it gives the same answer.
    pub async fn stop(
        self: &Arc<Self>,
        project: ProjectRecord,
        id: SessionId,
        by: &Actor,
        with_memory: bool,
    ) -> Result<StoppedSandbox> {
        if self.guests.running(&project, &id).await.is_ok() {
            self.store.note(&id, Act::Stop { by: by.name.clone() }).await;
        }
        self.operations
            .run(self, move |this| async move {
                let mut locked = this.sandbox_locks.lock_session(&project, &id).await?;
                let _stopped = if with_memory && locked.session.saved_as.is_none() {
                    this.guests.running(&project, &id).await?;
                    let keep = manual(&locked.sandbox, None, None);
                    this.saver.begin_stop(&project, &mut locked, StopReason::Requested, keep).await?
                } else {
                    Guard::default()
                };
                this.ender.stop_locked(&mut locked, StopReason::Requested, None).await?;
                let SandboxInfo { sandbox, session } = locked.unlock();
                let snapshot = match session.stopped().and_then(|end| end.snapshot.as_ref()) {
                    Some(id) => Some(this.snapshot_queries.report(&project.id, id).await?),
                    None => None,
                };
                Ok(StoppedSandbox { sandbox, session, snapshot })
            })
            .await
    }

    /// Stops a running session and keeps its disk, whether or not the sandbox is persistent.
    ///
    /// The snapshot lives for `lifetime`, else for what the sandbox's settings say, else for `fallback`.
    pub async fn snapshot(
        self: &Arc<Self>,
        project: ProjectRecord,
        id: SessionId,
        lifetime: Option<u64>,
        fallback: Option<u64>,
        with_memory: bool,
    ) -> Result<(SessionRecord, SnapshotInfo)> {
        check_expiration("expiration", lifetime)?;
        self.operations
            .run(self, move |this| async move {
                let (session, snapshot) =
                    this.stop_and_keep(&project, &id, lifetime, fallback, with_memory).await?;
                Ok((session, this.snapshot_queries.report(&project.id, &snapshot).await?))
            })
            .await
    }

    /// As [`Self::snapshot`], but it never waits for the snapshot to be safe.
    pub async fn stop_and_keep(
        &self,
        project: &ProjectRecord,
        id: &SessionId,
        lifetime: Option<u64>,
        fallback: Option<u64>,
        with_memory: bool,
    ) -> Result<(SessionRecord, SnapshotId)> {
        let mut locked = self.sandbox_locks.lock_session(project, id).await?;
        self.guests.running(project, id).await?;
        let keep = manual(&locked.sandbox, lifetime, fallback);
        let _stopped = if with_memory {
            self.saver.begin_stop(project, &mut locked, StopReason::Snapshot, keep).await?
        } else {
            Guard::default()
        };
        self.ender.stop_locked(&mut locked, StopReason::Snapshot, Some(keep)).await?;
        let session = locked.unlock().session;
        let snapshot = session.stopped().and_then(|stopped| stopped.snapshot.clone());
        Ok((session, snapshot.ok_or_else(|| Code::SandboxStopped.because("The session's disk is gone."))?))
    }

    /// Stops every session of this node, and says how many that was.
    pub async fn stop_all(&self, why: Act) -> Result<usize> {
        let sessions = self.store.unfinished_sessions(self.host.node()).await?;
        for session in sessions.iter().filter(|session| session.stop().is_none()) {
            self.store.note(&session.id, why.clone()).await;
        }
        let stops =
            sessions.iter().map(|session| self.ender.stop_if(session, |_| Some(StopReason::Requested)));
        let outcomes = futures_util::future::join_all(stops).await;
        self.operations.idle().await;
        // A disk whose stop failed stays in the pool, and the next start-up tries again.
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        Ok(sessions.len())
    }
}

fn manual(sandbox: &SandboxRecord, lifetime: Option<u64>, fallback: Option<u64>) -> KeepDisk {
    let lifetime = lifetime.or(snapshot_lifetime(&sandbox.settings)).or(fallback);
    KeepDisk { method: CreationMethod::Manual, lifetime: lifetime.unwrap_or(DEFAULT_SNAPSHOT_LIFETIME) }
}

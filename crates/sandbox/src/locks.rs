//! The lock that each sandbox has, which is held for each of its transitions.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{ClusterLocks, During, ExclusiveLock, Records, Result, refuse};
use forkyard_model::{Code, ProjectId, SessionId};
use forkyard_runtime::{Guest, ThisHost};
use forkyard_store::{ProjectRecord, SandboxRecord, SessionRecord, Store};

/// A sandbox with one of its sessions.
#[derive(Clone, Debug)]
pub struct SandboxInfo {
    pub sandbox: SandboxRecord,
    pub session: SessionRecord,
}

/// The same, with the sole right to change them.
#[derive(Debug)]
pub struct LockedSandbox {
    pub sandbox: SandboxRecord,
    pub session: SessionRecord,
    _lock: ExclusiveLock,
}

impl LockedSandbox {
    pub fn unlock(self) -> SandboxInfo {
        SandboxInfo { sandbox: self.sandbox, session: self.session }
    }

    pub fn require_unheld(&self) -> Result<()> {
        if self.sandbox.held {
            let name = &self.sandbox.name;
            return refuse(
                Code::Held,
                format_args!("The sandbox '{name}' is held. Fork it, or release it first."),
            );
        }
        Ok(())
    }
}

#[derive(Debug, new)]
pub struct SandboxLocks {
    #[new(value = r#"ClusterLocks::new("sandbox", &store)"#)]
    by_name: ClusterLocks<(ProjectId, String)>,
    store: Store,
    host: Arc<ThisHost>,
}

impl SandboxLocks {
    pub async fn lock_name(&self, project: &ProjectId, name: &str) -> ExclusiveLock {
        self.by_name.exclusive((project.clone(), name.to_owned())).await
    }

    /// Takes a sandbox with its current session.
    pub async fn lock_by_name(&self, project: &ProjectId, name: &str) -> Result<LockedSandbox> {
        let lock = self.lock_name(project, name).await;
        let sandbox = self.store.sandbox_record(project, name).await?;
        let session = self.store.get(&sandbox.current_session).await?;
        let session = session.ok_or("its record is missing").during("find the current session")?;
        self.host.require_here(&session)?;
        Ok(LockedSandbox { sandbox, session, _lock: lock })
    }

    pub async fn lock_session(&self, project: &ProjectRecord, id: &SessionId) -> Result<LockedSandbox> {
        let session = self.store.session_record(project, id).await?;
        self.host.require_here(&session)?;
        match self.relock(&session).await? {
            Some(locked) => Ok(locked),
            None => refuse(Code::NotFound, format_args!("The sandbox of session {id} was deleted.")),
        }
    }

    /// Takes a session as it now stands, with its sandbox, unless they have been deleted. It may be another node's.
    pub async fn relock(&self, session: &SessionRecord) -> Result<Option<LockedSandbox>> {
        let lock = self.lock_name(&session.project, &session.sandbox_name).await;
        let records = self.store.get(&session.sandbox).await?.zip(self.store.get(&session.id).await?);
        Ok(records.map(|(sandbox, session)| LockedSandbox { sandbox, session, _lock: lock }))
    }

    /// Takes a guest's session with its sandbox, unless that has been deleted or has gone on to another session.
    pub async fn lock_guest(&self, guest: &Guest) -> Result<Option<LockedSandbox>> {
        let lock = self.lock_name(&guest.project, &guest.sandbox_name).await;
        let (sandbox, session) = tokio::try_join!(
            self.store.sandbox_named(&guest.project, &guest.sandbox_name),
            self.store.get(&guest.id)
        )?;
        let records = sandbox.filter(|sandbox| sandbox.current_session == guest.id).zip(session);
        Ok(records.map(|(sandbox, session)| LockedSandbox { sandbox, session, _lock: lock }))
    }

    /// For sandboxes that are about to be made.
    pub async fn lock_names(&self, project: &ProjectId, names: &[String]) -> Vec<ExclusiveLock> {
        self.by_name.exclusive_all(names.iter().map(|name| (project.clone(), name.clone())).collect()).await
    }
}

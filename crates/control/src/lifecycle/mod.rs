//! A sandbox's transitions.
//!
//! ```text
//!            create, fork           stop, snapshot, deadline, agent's death
//! (nothing) ─────────────▶ running ─────────────────────────────────────────▶ stopping
//!     ▲                     ▲   │                                                │ halt, then keep
//!     │                     │   │ delete               resume                    ▼ or drop the disk
//!     │                     └───┼───────────────────────────────────────────── stopped
//!     └─────────────────────────┴────────────────────────────────────────────────┘ delete
//! ```
//!
//! Each transition runs to its end in a task of its own, and holds the sandbox's lock, as an
//! [`Owned`], from before it reads the records until after it has written them.
//!
//! One commit decides each. A boot or a snapshot is made first and recorded after; a deletion is
//! recorded first and carried out after. Either way a crash leaves only things that no record names,
//! which start-up [sweeps](crate::integrity::Sweep) away. A stop also records its intent, so that it is finished as it was asked.

mod boot;
mod checkpoint;
mod clock_watch;
mod create;
mod delete;
mod hold;
mod janitor;
mod loss;
mod recover;
mod resume;
mod stop;
mod supervise;
mod update;

use std::sync::Arc;

use forkyard_store::{Project, SandboxRecord, SessionRecord};
use forkyard_wire::{Code, ProjectId, SessionId, StopReason};

pub(crate) use self::janitor::{TIDY_INTERVAL, every};
use crate::Control;
use crate::error::{During, Result, refuse};
use crate::locks::Exclusive;

/// A sandbox and one of its sessions, with the sole right to change them.
#[derive(Debug)]
pub(crate) struct Owned {
    pub sandbox: SandboxRecord,
    pub session: SessionRecord,
    _lock: Exclusive,
}

impl Owned {
    fn unlock(self) -> (SandboxRecord, SessionRecord) {
        (self.sandbox, self.session)
    }
}

impl Control {
    async fn lock_name(&self, project: &ProjectId, name: &str) -> Exclusive {
        self.sandbox_locks.exclusive((project.clone(), name.to_owned())).await
    }

    /// Takes a sandbox with its current session.
    async fn own_named(&self, project: &ProjectId, name: &str) -> Result<Owned> {
        let lock = self.lock_name(project, name).await;
        let sandbox = self.sandbox_record(project, name).await?;
        let session = self.store.get(&sandbox.current_session).await?;
        let session = session.ok_or("its record is missing").during("find the current session")?;
        self.require_here(&session)?;
        Ok(Owned { sandbox, session, _lock: lock })
    }

    /// Takes a sandbox whose session either runs or has stopped. One that is between the two is seen out.
    pub(crate) async fn own_settled(self: &Arc<Self>, project: &ProjectId, name: &str) -> Result<Owned> {
        let mut owned = self.own_named(project, name).await?;
        if !self.live(&owned.session.id).is_some_and(|live| live.is_running()) {
            self.stop_owned(&mut owned, StopReason::Exited, None).await?;
        }
        Ok(owned)
    }

    async fn own_session(&self, project: &Project, id: &SessionId) -> Result<Owned> {
        let session = self.session_record(project, id).await?;
        self.require_here(&session)?;
        match self.own(&session).await? {
            Some(owned) => Ok(owned),
            None => refuse(Code::NotFound, format_args!("The sandbox of session {id} was deleted.")),
        }
    }

    /// Takes a session as it now stands, with its sandbox, unless they have been deleted. It may be another node's.
    pub(crate) async fn own(&self, session: &SessionRecord) -> Result<Option<Owned>> {
        let lock = self.lock_name(&session.project, &session.sandbox_name).await;
        let records = self.store.get(&session.sandbox).await?.zip(self.store.get(&session.id).await?);
        Ok(records.map(|(sandbox, session)| Owned { sandbox, session, _lock: lock }))
    }

    pub(crate) async fn sandbox_record(&self, project: &ProjectId, name: &str) -> Result<SandboxRecord> {
        match self.store.sandbox_named(project, name).await? {
            Some(sandbox) => Ok(sandbox),
            None => {
                refuse(Code::NotFound, format_args!("There is no sandbox named '{name}' in this project."))
            }
        }
    }
}

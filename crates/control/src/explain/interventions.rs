//! Putting on record who or what acted on a session, before the act can have an effect to explain.

use std::sync::Arc;

use forkyard_store::{Act, Found, Intervention, Project, SessionRecord};
use forkyard_wire::{SessionId, StopReply};

use crate::error::{During, Result, log_failure};
use crate::{Actor, Control, clock};

impl Control {
    /// A database that cannot be written must not keep anything from being stopped.
    pub(crate) async fn note(&self, session: &SessionId, act: Act) {
        let noted = self.store.put(&Intervention::new(session, clock::now(), act)).await;
        log_failure(noted.during("record an intervention"));
    }

    /// Stops a session in the name of a key or an OIDC subject.
    pub async fn stop_as(self: &Arc<Self>, project: Project, id: SessionId, by: &Actor) -> Result<StopReply> {
        if self.running(&project, &id).await.is_ok() {
            self.note(&id, Act::Stop { by: by.name.clone() }).await;
        }
        self.stop(project, id).await
    }

    /// For a session that a new server could not adopt.
    pub(crate) async fn note_loss(&self, session: &SessionRecord) {
        if session.stop.is_none() {
            let found = if session.epoch == self.epoch { Found::Dead } else { Found::LostWithHost };
            self.note(&session.id, Act::Restart(found)).await;
        }
    }
}

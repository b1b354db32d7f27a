//! Resuming a stopped sandbox for its visitors, once however many they are.

use std::sync::Arc;
use std::time::Instant;

use derive_new::new;
use forkyard_common::{Error, Locks, Records, Result};
use forkyard_model::{ApiError, SandboxId, SessionId};
use forkyard_store::{PreviewRecord, ProjectRecord, SandboxRecord, Store};

use crate::lifecycle::resume::Resumer;

/// When it ended, and how.
type LastAttempt = (Instant, Result<SessionId, ApiError>);

#[derive(Debug, new)]
pub struct VisitorWaker {
    store: Store,
    resumer: Arc<Resumer>,
    #[new(default)]
    attempts: Locks<SandboxId, Option<LastAttempt>>,
}

impl VisitorWaker {
    /// Gives the running session. `is_placed` if another node has sent the request here.
    pub async fn wake(
        &self,
        sandbox: &SandboxRecord,
        preview: &PreviewRecord,
        is_placed: bool,
    ) -> Result<SessionId> {
        let arrived = Instant::now();
        let mut last = self.attempts.exclusive(sandbox.id.clone()).await;
        // Where to go next depends on where a request has been, so no other is told the same.
        let is_shared = |outcome: &Result<_, ApiError>| {
            outcome.as_ref().err().is_none_or(|error| error.elsewhere.is_none())
        };
        if let Some((_, outcome)) =
            last.as_ref().filter(|(ended, outcome)| *ended > arrived && is_shared(outcome))
        {
            return Ok(outcome.clone()?);
        }
        let project = ProjectRecord { is_placed, ..self.store.project_record(&sandbox.project).await? };
        let preview = preview.clone();
        let qualifies = move |now: &SandboxRecord| now.settings.wake && now.previews.contains(&preview);
        let resumed = self.resumer.resume_if(project, sandbox.name.clone(), None, qualifies).await;
        let outcome = resumed.map(|(info, _)| info.session.id).map_err(ApiError::from);
        *last = Some((Instant::now(), outcome.clone()));
        outcome.map_err(Error::from)
    }
}

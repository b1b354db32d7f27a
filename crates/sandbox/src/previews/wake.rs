//! Resuming a stopped sandbox for its visitors, once however many they are.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use derive_new::new;
use forkyard_common::{Error, Locks, Records, Result, lock};
use forkyard_model::{ApiError, Code, SandboxId, SessionId};
use forkyard_store::{PreviewRecord, ProjectRecord, SandboxRecord, Store};

use crate::lifecycle::resume::Resumer;

/// For this long, visitors are told of a costly failure instead of repeating it.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);

/// When it ended, and how.
type LastAttempt = (Instant, Result<SessionId, ApiError>);

#[derive(Debug, new)]
pub struct VisitorWaker {
    store: Store,
    resumer: Arc<Resumer>,
    #[new(default)]
    attempts: Locks<SandboxId, Option<LastAttempt>>,
    #[new(default)]
    failures: Mutex<HashMap<SandboxId, (Instant, ApiError)>>,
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
        if let Some((_, failure)) = self.recent_failures().get(&sandbox.id) {
            return Err(failure.clone().into());
        }
        let project = ProjectRecord { is_placed, ..self.store.project_record(&sandbox.project).await? };
        let preview = preview.clone();
        let qualifies = move |now: &SandboxRecord| now.settings.wake && now.previews.contains(&preview);
        let resumed = self.resumer.resume_if(project, sandbox.name.clone(), None, qualifies).await;
        let outcome = resumed.map(|(info, _)| info.session.id).map_err(ApiError::from);
        *last = Some((Instant::now(), outcome.clone()));
        if let Err(failure @ ApiError { code: Code::MemoryNotRestored | Code::InternalError, .. }) = &outcome
        {
            self.recent_failures().insert(sandbox.id.clone(), (Instant::now(), failure.clone()));
        }
        outcome.map_err(Error::from)
    }

    fn recent_failures(&self) -> MutexGuard<'_, HashMap<SandboxId, (Instant, ApiError)>> {
        let mut failures = lock(&self.failures);
        failures.retain(|_, (at, _)| at.elapsed() < FAILURE_LIFETIME);
        failures
    }
}

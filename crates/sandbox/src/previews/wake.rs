//! Resuming a stopped sandbox for its visitors, once however many they are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_new::new;
use forkyard_common::{Locks, Records, Result};
use forkyard_model::{ApiError, Code, SandboxId, SessionId};
use forkyard_store::{PreviewRecord, ProjectRecord, SandboxRecord, Store};
use tokio::sync::OwnedRwLockWriteGuard;

use crate::lifecycle::resume::Resumer;

/// For this long, visitors are told of a costly failure instead of repeating it.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct WakeAttempt {
    outcome: Result<SessionId, ApiError>,
    /// Visitors who arrived before this get the same outcome.
    shared_until: Instant,
}

#[derive(Debug, new)]
pub struct VisitorWaker {
    store: Store,
    resumer: Arc<Resumer>,
    #[new(default)]
    attempts: Locks<SandboxId, Option<WakeAttempt>>,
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
        if let Some(attempt) = last.as_ref().filter(|attempt| arrived < attempt.shared_until) {
            return Ok(attempt.outcome.clone()?);
        }
        let project = ProjectRecord { is_placed, ..self.store.project_record(&sandbox.project).await? };
        let preview = preview.clone();
        let qualifies = move |now: &SandboxRecord| now.settings.wake && now.previews.contains(&preview);
        let resumed = self.resumer.resume_if(project, sandbox.name.clone(), None, qualifies).await;
        let outcome = resumed.map(|(info, _)| info.session.id).map_err(ApiError::from);
        let lifetime = match &outcome {
            // Where to go next depends on where a request has been, so no other is told the same.
            Err(ApiError { elsewhere: Some(_), .. }) => return Ok(outcome?),
            Err(ApiError { code: Code::MemoryNotRestored | Code::InternalError, .. }) => FAILURE_LIFETIME,
            _ => Duration::ZERO,
        };
        *last = Some(WakeAttempt { outcome: outcome.clone(), shared_until: Instant::now() + lifetime });
        if !lifetime.is_zero() {
            // A lock that nobody refers to is forgotten, with what it guards.
            let entry = Arc::clone(OwnedRwLockWriteGuard::rwlock(&last));
            tokio::spawn(async move {
                tokio::time::sleep(lifetime).await;
                drop(entry);
            });
        }
        Ok(outcome?)
    }
}
